#include "tools/explain/compare.hpp"

#include <algorithm>

#include <fmt/format.h>

#include "config/load.hpp"
#include "proxy/report/difference.hpp"
#include "proxy/report/reasons.hpp"
#include "router/history/miss.hpp"
#include "tools/explain/request_file.hpp"
#include "tools/format.hpp"
#include "transcript/json/document.hpp"
#include "transcript/json/writer.hpp"
#include "transcript/keys/canonical.hpp"
#include "workers/model_settings.hpp"

namespace warmline::cli {
namespace {

using json::Value;
using router::Reason;

constexpr std::size_t excerpt_margin = 32;  // bytes

// The first thing that the later request has otherwise.
struct Departure {
  std::string_view reason;
  proxy::Difference difference;
  std::optional<std::size_t> message;
};

std::span<const Message> messages_of(const Transcript& transcript, const Link& link) {
  return std::span(transcript.messages()).subspan(link.first, link.count);
}

bool is_spelled_alike(std::span<const Message> a, std::span<const Message> b) {
  const auto raw = [](const Message& message) { return message.value.raw(); };
  return std::ranges::equal(a, b, {}, raw, raw);
}

class Comparison {
 public:
  Comparison(const Transcript& earlier, const Transcript& later, DriftRules rules)
      : earlier_(earlier), later_(later), rules_(std::move(rules)), a_(keys_of(earlier)), b_(keys_of(later)) {
    if (a_.tools != b_.tools) return;
    for (; alike_ < std::min(a_.links.size(), b_.links.size()); ++alike_) {
      const Link& a = a_.links[alike_];
      const Link& b = b_.links[alike_];
      // Reasoning may be left out, but not changed.
      if (a.digest != b.digest || (a.reasoning && b.reasoning && a.reasoning != b.reasoning)) break;
      shared += b.count;
      if (!is_spelled_alike(messages_of(earlier_, a), messages_of(later_, b))) respelled += b.count;
    }
  }

  [[nodiscard]] std::optional<Departure> departure() const {
    if (a_.tools != b_.tools) {
      return Departure{name(Reason::tools_changed),
                       proxy::tools_difference(earlier_.tools(), later_.tools(), excerpt_margin)};
    }
    if (alike_ < a_.links.size()) return changed_link();
    if (a_.options != b_.options) {
      return Departure{name(Reason::options_changed),
                       proxy::options_difference(earlier_.request(), later_.request(), excerpt_margin)};
    }
    return std::nullopt;
  }

  std::size_t shared = 0;  // messages of the later request
  std::size_t respelled = 0;

 private:
  [[nodiscard]] Canonical keys_of(const Transcript& transcript) const {
    return canonicalize(transcript, hasher_, rules_, "", "");
  }

  [[nodiscard]] Reason reason_at(const Link& a, const Link* b) const {
    if (b == nullptr) return a.role == Role::assistant ? Reason::regenerated : Reason::history_shortened;
    if (a.role == Role::system || b->role == Role::system) return Reason::system_changed;
    const auto rest = std::span(a_.links).subspan(alike_ + 1);
    const bool moved_up = b->digest != a.digest && std::ranges::find(rest, b->digest, &Link::digest) != rest.end();
    if (moved_up || b_.links.size() < a_.links.size()) return Reason::history_shortened;
    return b->role == Role::assistant ? Reason::reply_edited : Reason::message_edited;
  }

  [[nodiscard]] Departure changed_link() const {
    const Link& a = a_.links[alike_];
    const Link* b = alike_ < b_.links.size() ? &b_.links[alike_] : nullptr;
    const auto later = b == nullptr ? std::span<const Message>() : messages_of(later_, *b);
    return {name(reason_at(a, b)),
            proxy::message_difference(messages_of(earlier_, a), later, shared, rules_, excerpt_margin), shared};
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
    if (settings.models.size() == 1 || model.answers_to(name)) return workers::Tuning(model).drift;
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
  std::optional<Departure> departure = comparison.departure();
  // A sole model answers to any name.
  if (settings.models.size() != 1 && earlier.model() != later.model()) {
    departure = {"model_changed", proxy::text_difference("the model", earlier.model(), later.model(), excerpt_margin)};
    comparison.shared = comparison.respelled = 0;
  }

  const std::size_t messages = later.transcript().messages().size();
  json::Object out;
  out.escaped("verdict", departure ? "departs" : comparison.shared == messages ? "same" : "continues");
  out.escaped("earlier_dialect", earlier.dialect()).escaped("later_dialect", later.dialect());
  out.number("messages", messages).number("shared_messages", comparison.shared);
  out.number("respelled_messages", comparison.respelled);
  if (departure) {
    const json::Document excerpt(departure->difference.json());
    out.escaped("miss", departure->reason).text("where", departure->difference.where);
    if (departure->message) out.number("miss_message", *departure->message);
    out.text("earlier", side_of(excerpt.root(), "earlier")).text("later", side_of(excerpt.root(), "later"));
  }
  const std::string result = out.str();
  options.json ? print_line(result) : print_comparison(json::Outline(result).root());
}

}  // namespace warmline::cli
