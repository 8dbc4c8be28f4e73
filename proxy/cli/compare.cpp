#include "proxy/cli/compare.hpp"

#include <algorithm>

#include <fmt/format.h>

#include "config/load.hpp"
#include "proxy/cli/format.hpp"
#include "proxy/cli/request_file.hpp"
#include "proxy/report/reasons.hpp"
#include "router/miss.hpp"
#include "transcript/canonical.hpp"
#include "transcript/json/text.hpp"
#include "transcript/json/writer.hpp"
#include "workers/model_settings.hpp"

namespace warmline::cli {
namespace {

using json::Value;
using router::Reason;

constexpr std::size_t excerpt_margin = 32;  // bytes

// The first thing that the later request has otherwise.
struct Difference {
  std::string_view reason;
  std::string where;
  std::optional<std::size_t> message;
  std::string earlier;
  std::string later;
};

// The words of a link, without the layout that clients vary.
std::string words_of(const Transcript& transcript, const Link& link) {
  std::string words;
  const auto add = [&](const std::string& text) { words += (words.empty() || text.empty() ? "" : "\n") + text; };
  AssistantTurn turn;
  for (const Message& message : std::span(transcript.messages()).subspan(link.first, link.count)) {
    if (link.role == Role::assistant) {
      turn.add(message);
      continue;
    }
    add(message.content.text());
    for (const Value part : message.content) add(part_text(part) ? part_text(part).text() : std::string(part.raw()));
  }
  for (const std::string_view text : turn.texts) add(json::unescape(text));
  for (const Value call : turn.calls) add(call["function"]["name"].text() + " " + call["function"]["arguments"].text());
  return words;
}

std::string bytes_of(const Transcript& transcript, const Link& link) {
  std::string bytes;
  for (std::size_t i = 0; i < link.count; ++i) bytes += transcript.messages()[link.first + i].value.raw();
  return bytes;
}

std::string excerpt(std::string_view text, std::size_t at) {
  const auto boundary = [&](std::size_t i) {
    while (i > 0 && i < text.size() && (static_cast<unsigned char>(text[i]) & 0xc0U) == 0x80U) --i;
    return std::min(i, text.size());
  };
  const std::size_t from = boundary(at - std::min(at, excerpt_margin));
  const std::size_t to = boundary(at + excerpt_margin);
  return fmt::format("{}{}{}", from > 0 ? "…" : "", text.substr(from, to - from), to < text.size() ? "…" : "");
}

Difference differing(std::string_view reason, std::string where, std::string_view earlier, std::string_view later) {
  const auto at = static_cast<std::size_t>(std::ranges::mismatch(earlier, later).in1 - earlier.begin());
  return {reason, std::move(where), std::nullopt, excerpt(earlier, at), excerpt(later, at)};
}

class Comparison {
 public:
  Comparison(const Transcript& earlier, const Transcript& later, DriftRules rules)
      : earlier_(earlier), later_(later), rules_(std::move(rules)), a_(keys_of(earlier)), b_(keys_of(later)) {
    if (a_.tools != b_.tools || a_.options != b_.options) return;
    for (; alike_ < std::min(a_.links.size(), b_.links.size()); ++alike_) {
      const Link& a = a_.links[alike_];
      const Link& b = b_.links[alike_];
      // Reasoning may be left out, but not changed.
      if (a.digest != b.digest || (a.reasoning && b.reasoning && a.reasoning != b.reasoning)) break;
      shared += b.count;
      if (bytes_of(earlier_, a) != bytes_of(later_, b)) respelled += b.count;
    }
  }

  [[nodiscard]] std::optional<Difference> difference() const {
    if (a_.tools != b_.tools) return changed_tool();
    if (a_.options != b_.options) return changed_option();
    return alike_ < a_.links.size() ? std::optional(changed_link()) : std::nullopt;
  }

  std::size_t shared = 0;  // messages of the later request
  std::size_t respelled = 0;

 private:
  [[nodiscard]] Canonical keys_of(const Transcript& transcript) const {
    return canonicalize(transcript, hasher_, rules_, "", "");
  }

  // The keys of a request that has only this member, which spares repeating here what counts in a key.
  [[nodiscard]] Key root_with(std::string_view name, const std::string& value) const {
    json::Object request;
    if (!value.empty()) request.raw(name, value);
    const std::string body = request.raw("messages", R"([{"role":"user","content":"x"}])").str();
    const json::Outline outline(body, 3 * json::default_depth);
    return keys_of(Transcript(outline.root(), 1)).root;
  }

  [[nodiscard]] Difference changed_tool() const {
    const auto named = [](const Transcript& transcript, std::string_view name) {
      for (const Value tool : transcript.tools()) {
        if (tool["function"]["name"].escaped() == name) return std::string(tool.raw());
      }
      return std::string();
    };
    for (const Transcript* side : {&later_, &earlier_}) {
      for (const Value tool : side->tools()) {
        const Value name = tool["function"]["name"];
        const std::string a = named(earlier_, name.escaped());
        const std::string b = named(later_, name.escaped());
        if (root_with("tools", "[" + a + "]") != root_with("tools", "[" + b + "]"))
          return differing(router::name(Reason::tools_changed), "the tool " + name.text(), a, b);
      }
    }
    return differing(name(Reason::tools_changed), "the tools", earlier_.tools().raw(), later_.tools().raw());
  }

  [[nodiscard]] Difference changed_option() const {
    for (const Transcript* side : {&later_, &earlier_}) {
      for (const Value member : side->request()) {
        if (member.name() == "messages" || member.name() == "tools") continue;
        const std::string a(earlier_.request()[member.name()].raw());
        const std::string b(later_.request()[member.name()].raw());
        if (root_with(member.name(), a) != root_with(member.name(), b))
          return differing(name(Reason::options_changed), "the option " + std::string(member.name()), a, b);
      }
    }
    return {name(Reason::options_changed), "the options"};
  }

  [[nodiscard]] Reason reason_at(const Link& a, const Link* b) const {
    if (b == nullptr) return a.role == Role::assistant ? Reason::regenerated : Reason::history_shortened;
    if (a.role == Role::system || b->role == Role::system) return Reason::system_changed;
    const auto rest = std::span(a_.links).subspan(alike_ + 1);
    const bool moved_up = b->digest != a.digest && std::ranges::find(rest, b->digest, &Link::digest) != rest.end();
    if (moved_up || b_.links.size() < a_.links.size()) return Reason::history_shortened;
    return b->role == Role::assistant ? Reason::reply_edited : Reason::message_edited;
  }

  [[nodiscard]] Difference changed_link() const {
    const Link& a = a_.links[alike_];
    const Link* b = alike_ < b_.links.size() ? &b_.links[alike_] : nullptr;
    std::string before = words_of(earlier_, a);
    std::string after = b == nullptr ? "" : words_of(later_, *b);
    if (b != nullptr && before == after) {
      before = bytes_of(earlier_, a);
      after = bytes_of(later_, *b);
    }
    const Value role = (b == nullptr ? earlier_.messages()[a.first] : later_.messages()[b->first]).value["role"];
    Difference found =
        differing(name(reason_at(a, b)), fmt::format("message {} ({})", shared, role.text()), before, after);
    found.message = shared;
    return found;
  }

  const Transcript& earlier_;
  const Transcript& later_;
  Hasher hasher_{"these keys are never stored"};
  DriftRules rules_;
  Canonical a_;
  Canonical b_;
  std::size_t alike_ = 0;  // links
};

DriftRules rules_for(const config::Config& settings, const std::string& name) {
  if (settings.models.empty()) return {};
  for (const config::Model& model : settings.models) {
    if (settings.models.size() == 1 || model.name == name) return workers::Tuning(model).drift;
  }
  throw config::ConfigError(fmt::format("the config has no model '{}'", printable(name)));
}

void print_comparison(Value result) {
  const std::string_view verdict = result["verdict"].escaped();
  std::vector<Row> rows{
      {"Verdict", verdict == "same"        ? "same: to the cache, these are one request"
                  : verdict == "continues" ? "continues: the second request only adds to the first"
                                           : "departs: the second request does not continue the first"},
      {"Dialects", shown(result["earlier_dialect"]) + ", " + shown(result["later_dialect"])},
      {"Shared", fmt::format("{} of {} messages, {} of them respelled at no cost", grouped(result["shared_messages"]),
                             grouped(result["messages"]), grouped(result["respelled_messages"]))},
  };
  if (const Value miss = result["miss"]) {
    const std::string_view meaning = proxy::meaning_of_miss(miss.escaped());
    rows.push_back({"Miss", fmt::format("{}{}{}", shown(miss), meaning.empty() ? "" : ": ", meaning)});
    rows.push_back({"Differs at", shown(result["where"])});
    rows.push_back({"  first", shown(result["earlier"])});
    rows.push_back({"  second", shown(result["later"])});
  }
  print_table(rows);
}

}  // namespace

void compare_requests(const CompareOptions& options) {
  const RequestFile earlier(options.earlier, options.dialect);
  const RequestFile later(options.later, options.dialect);
  const config::Config settings = options.config.empty() ? config::Config{} : config::load(options.config);
  Comparison comparison(earlier.transcript(), later.transcript(), rules_for(settings, later.model()));
  std::optional<Difference> difference = comparison.difference();
  // A sole model answers to any name.
  if (settings.models.size() != 1 && earlier.model() != later.model()) {
    difference = differing("model_changed", "the model", earlier.model(), later.model());
    comparison.shared = comparison.respelled = 0;
  }

  const std::size_t messages = later.transcript().messages().size();
  json::Object out;
  out.escaped("verdict", difference ? "departs" : comparison.shared == messages ? "same" : "continues");
  out.escaped("earlier_dialect", earlier.dialect()).escaped("later_dialect", later.dialect());
  out.number("messages", messages).number("shared_messages", comparison.shared);
  out.number("respelled_messages", comparison.respelled);
  if (difference) {
    out.escaped("miss", difference->reason).text("where", difference->where);
    if (difference->message) out.number("miss_message", *difference->message);
    out.text("earlier", difference->earlier).text("later", difference->later);
  }
  const std::string result = out.str();
  options.json ? print_line(result) : print_comparison(json::Outline(result).root());
}

}  // namespace warmline::cli
