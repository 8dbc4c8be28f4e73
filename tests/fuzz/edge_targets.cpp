#include <algorithm>

#include "base/error.hpp"
#include "base/http/parser.hpp"
#include "base/typed_text.hpp"
#include "config/load.hpp"
#include "config/percent.hpp"
#include "config/schema.hpp"
#include "config/secrets.hpp"
#include "proxy/access/cors.hpp"
#include "proxy/access/known_hosts.hpp"
#include "proxy/admin/guard.hpp"
#include "proxy/models/discovery.hpp"
#include "proxy/models/endpoint_slices.hpp"
#include "router/store/codec.hpp"
#include "tests/fuzz/targets.hpp"
#include "tools/simulate/trace.hpp"
#include "transcript/json/text.hpp"
#include "transcript/keys/key.hpp"
#include "workers/host/conversation_copy.hpp"
#include "workers/host/protocol.hpp"
#include "workers/launch/devices.hpp"
#include "workers/launch/engine_rules.hpp"
#include "workers/launch/fit/memory_report.hpp"
#include "workers/llama/capabilities.hpp"

namespace warmline::fuzz {
namespace {

struct Framed {
  http::Head head;
  std::string body;
  std::size_t size = 0;
};

// The first message, if it is whole and well-formed.
std::optional<Framed> frame(std::string_view input, std::size_t step) {
  const auto parser = input.starts_with("HTTP/") ? http::Parser::for_response() : http::Parser::for_request(1U << 20U);
  Framed message;
  try {
    for (std::size_t offered = 0; !parser->done();) {
      const std::size_t taken = parser->feed(input.substr(message.size, offered - message.size), message.body);
      message.size += taken;
      if (taken != 0) continue;
      if (offered == input.size()) return std::nullopt;
      offered = std::min(offered + step, input.size());
    }
  } catch (const Error&) {
    return std::nullopt;
  }
  message.head = parser->head;
  return message;
}

bool is_admin(const http::Head& head, std::string_view token) {
  try {
    proxy::authorize_admin(head, {.admin_token = std::string(token)});
    return true;
  } catch (const Error&) {
    return false;
  }
}

}  // namespace

void http_message(std::string_view input) {
  const std::optional<Framed> whole = frame(input, input.size());
  const std::optional<Framed> trickled = frame(input, 3);
  if (!whole || !trickled) return;
  promise(whole->size == trickled->size && whole->body == trickled->body && whole->head.fields == trickled->head.fields,
          "a message does not depend on how the bytes arrive");
  const auto is_framing = [](const auto& field) {
    return field.first == "content-length" || field.first == "transfer-encoding";
  };
  promise(std::ranges::count_if(whole->head.fields, is_framing) <= 1, "the framing is unambiguous");
  const std::string target = config::percent_decoded(whole->head.target);
  promise(config::percent_decoded(config::percent_encoded(target)) == target, "any text can be put in a URL");
  promise(!is_admin(whole->head, "token") || !is_admin(whole->head, "other"), "a request has one token");
  promise(
      !is_admin(whole->head, {}) || whole->head.field("sec-fetch-site") != "cross-site" || whole->head.method != "POST",
      "another site's page cannot drive the admin API");
  const std::string_view host = whole->head.field("host");
  promise(!proxy::KnownHosts{}.has(host) || proxy::KnownHosts{.has_local_network = true}.has(host),
          "the API knows every name that the admin listener does");
  if (const auto grant = proxy::check_origin({.origins = {"*"}}, whole->head)) {
    promise(std::ranges::count(grant->fields.lines(), '\n') == (grant->preflight ? 5 : 3),
            "an echo adds no header line");
  }
}

// It is also read as a discovery file, as a list of EndpointSlices, and as a variable.
void config_file(std::string_view input) {
  try {
    const std::vector<config::Url> urls = proxy::parse_worker_list(input);
    promise(proxy::parse_worker_list("\xef\xbb\xbf#\r" + with_plain_lines(input)) == urls,
            "a list does not depend on how it was saved");
  } catch (const std::runtime_error& error) {
    promise(*error.what() != '\0', "a refusal has a cause");
  }
  try {
    for (const config::Url& url : proxy::parse_endpoint_slices(input, {}).urls)
      promise(url.address.port != 0 && url.text().find_first_of("\r\n @") == std::string::npos, "a pod can be called");
  } catch (const std::runtime_error& error) {
    promise(*error.what() != '\0', "a refusal has a cause");
  }
  promise(config::reveals_secret(fmt::format("NAME={} secret", input), {"secret"}), "no text hides a secret");
  const auto variable = [](const std::string& name) {
    return name == "KEY" ? std::optional<std::string>("1") : std::nullopt;
  };
  config::Config config;
  try {
    config = config::parse(input, "/etc/warmline.yaml", variable);
  } catch (const config::ConfigError& error) {
    promise(std::string_view(error.what()).starts_with("/etc/warmline.yaml"), "an error names its file");
    return;
  }
  config::Config again = config;
  config::finish(again);
  promise(config::changed_keys(config, again).empty(), "a loaded config is finished");
}

// Whatever a front reads of a host's answer, it reads the same of that answer written anew.
template <typename Answer>
static void host_answer(std::string_view input) {
  std::string text;
  try {
    text = Answer::decode(std::string(input)).encode();
  } catch (const Error&) {
    return;
  }
  promise(Answer::decode(text).encode() == text, "a host's answer survives its text");
}

void stored_value(std::string_view input) {
  host_answer<workers::host::HostStatus>(input);
  host_answer<workers::host::Listing>(input);
  host_answer<workers::host::Receipt>(input);
  Key key;
  std::string name;
  std::vector<Token> tokens;
  std::uint32_t used = 0;
  if (router::Decoder(input)(key, name, tokens, used)) {
    promise(input.starts_with(router::Encoder()(key, name, tokens, used).take()), "what is decoded encodes the same");
  }
  if (const auto named = Key::from_hex(input)) promise(Key::from_hex(named->hex()) == named, "a key survives its name");
  if (const auto copy = workers::host::ConversationCopy::decode(input)) {
    // A copy may end before its manifest, which is then empty.
    const std::string whole = std::string(input) + router::Encoder()(std::string()).take();
    promise(whole.starts_with(copy->encode()) && copy->snapshot.position <= copy->snapshot.tokens.size(),
            "a copy is sound");
  }
  const std::string profile = workers::llama::SlotProfile::parse(std::string(input)).serialize();
  promise(workers::llama::SlotProfile::parse(profile).serialize() == profile, "a probe's results survive the store");
}

void trace_file(std::string_view input) {
  try {
    const router::sim::Trace trace = router::sim::parse_trace(input, "trace");
    promise(trace.ceiling() >= 0 && trace.ceiling() <= 1, "reuse is a share");
    for (std::size_t id = 0; id < trace.size(); ++id) {
      promise(trace.shared(0, id) <= trace[id].input && trace.repeated(id) <= trace[id].input,
              "a prefix fits its prompt");
    }
  } catch (const std::runtime_error& error) {
    promise(std::string_view(error.what()).starts_with("trace"), "an error names its file");
  }
}

// A rendering of a template, a list of devices, a log, or an engine's config file.
void engine_text(std::string_view input) {
  try {
    workers::check_engine_config(input, "config.ini");
  } catch (const std::runtime_error& error) {
    promise(std::string_view(error.what()).find("must not set") != std::string_view::npos, "a refusal names its key");
  }
  for (const workers::Gpu& gpu : workers::parse_gpus(input)) promise(!gpu.name.empty(), "a device has a name");
  workers::MemoryReport report;
  report.read(input);
  promise(report.projected || report.shortfall(1) == 0, "only a projection can show a shortfall");
  const std::string text = json::escape(input);
  static_cast<void>(splice::looks_special(text));
  if (const auto frame = splice::Frame::of(text)) {
    const std::string wanted = frame->head + "Hi" + frame->tail;
    promise(frame->carrier(wanted) == "Hi", "a frame gives back what was put in it");
  }
  if (const auto between = splice::between_sentinels(text); between && between->find('<') != std::string_view::npos) {
    const splice::Seam seam{std::string(*between), {{between->find('<'), 1}, {between->rfind('<'), 1}}};
    static_cast<void>(seam.end_of_turn(text));
  }
}

}  // namespace warmline::fuzz
