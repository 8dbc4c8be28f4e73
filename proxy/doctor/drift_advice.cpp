#include "proxy/doctor/drift_advice.hpp"

#include <algorithm>
#include <array>
#include <stdexcept>
#include <tuple>

#include "proxy/doctor/block_patterns.hpp"
#include "transcript/json/text.hpp"
#include "transcript/json/writer.hpp"
#include "transcript/keys/canonical.hpp"
#include "transcript/keys/ready_rules.hpp"
#include "workers/model_settings.hpp"

namespace warmline::proxy {
namespace {

using config::Drift;

// A turn waits for this search, which passes over the text once for each rule that it tries.
constexpr std::size_t longest_searched = config::mib;
constexpr std::size_t most_patterns_advised = 4;

// What the messages of one side say, less what some rules hide.
class VisibleText {
 public:
  explicit VisibleText(std::span<const Message> messages) {
    for (const Message& message : messages) {
      if (message.content.is_string()) pieces_.emplace_back(message.role, message.content.escaped());
      for (const json::Value part : message.content) pieces_.emplace_back(message.role, part_text(part).escaped());
    }
  }

  [[nodiscard]] VisibleText under(const DriftRules& rules) const {
    VisibleText rest = *this;
    for (auto& [role, text] : rest.pieces_) {
      if (std::optional<std::string> masked = rules.mask(role, text)) text = std::move(*masked);
    }
    return rest;
  }

  [[nodiscard]] std::string plain() const {
    std::string all;
    for (const auto& [role, text] : pieces_)
      all.append(all.empty() || text.empty() ? "" : "\n").append(json::unescape(text));
    return all;
  }

 private:
  std::vector<std::pair<Role, std::string>> pieces_;  // escaped
};

bool has_sign_of(const ReadyRules& ready, std::string_view user_agent, std::string_view text) {
  return ready.signs.front().empty() || std::ranges::any_of(ready.signs, [&](std::string_view sign) {
           return !sign.empty() && (user_agent.find(sign) != std::string::npos || text.find(sign) != std::string::npos);
         });
}

// Takes one rule after another, each if it leaves less of a difference.
class RuleSearch {
 public:
  RuleSearch(const ChangedLink& link, const DriftRules& in_force)
      : is_system_(link.earlier.back().role == Role::system && link.later.back().role == Role::system),
        earlier_(VisibleText(link.earlier).under(in_force)),
        later_(VisibleText(link.later).under(in_force)),
        left_(differing_lines(earlier_.plain(), later_.plain())) {}

  void try_ready_rules(std::string_view user_agent) {
    const std::string text = earlier_.plain();
    for (const ReadyRules& ready : ready_rules()) {
      const bool may_hide = !ready.moving_reminder.empty() || (is_system_ && !ready.tidied_calls);
      if (left_ > 0 && may_hide && has_sign_of(ready, user_agent, text))
        take({.agents = {std::string(ready.name)}}, true);
      if (ready.signs.front().empty()) return;  // the later ones hide no other text
    }
  }

  void try_patterns() {
    const auto take_pattern = [this](const std::string& pattern) {
      return is_system_ ? take({.volatile_system = {pattern}}, true) : take({.moving_reminders = {pattern}}, false);
    };
    for (std::size_t taken = 0; left_ > 0 && taken < most_patterns_advised; ++taken) {
      const auto guess = is_system_ ? volatile_patterns : reminder_patterns;
      if (std::ranges::none_of(guess(earlier_.plain(), later_.plain()), take_pattern)) return;
    }
  }

  [[nodiscard]] bool has_found() const { return left_ == 0 && has_taken_; }
  [[nodiscard]] const Drift& rules() const { return taken_; }

 private:
  // A block that is all of a user's message is no reminder, but what the user said.
  bool take(const Drift& rule, bool may_hide_all) {
    const DriftRules rules = workers::drift_rules_of(rule);
    VisibleText earlier = earlier_.under(rules);
    VisibleText later = later_.under(rules);
    const std::string a = earlier.plain();
    const std::string b = later.plain();
    const bool has_left_history = !is_system_ && a.empty() && !earlier_.plain().empty() && b == later_.plain();
    const std::size_t left = has_left_history ? 0 : differing_lines(a, b);
    if (left >= left_ || (b.empty() && !may_hide_all && !has_left_history)) return false;
    std::tie(earlier_, later_, left_, has_taken_) = std::tuple(std::move(earlier), std::move(later), left, true);
    add_drift_rules(taken_, rule);
    return true;
  }

  bool is_system_;
  VisibleText earlier_;
  VisibleText later_;
  std::size_t left_;  // lines that differ
  Drift taken_;
  bool has_taken_ = false;
};

// A message that is only a reminder rides with its neighbour, so one is put before it.
Key key_under(const DriftRules& rules, std::initializer_list<std::span<const Message>> runs) {
  static const Hasher hasher("these keys are never stored");
  json::Array messages;
  messages.raw(R"({"role":"user","content":"x"})");
  for (const std::span<const Message> run : runs) {
    for (const Message& message : run) messages.raw(message.value.raw());
  }
  const std::string body = json::Object().raw("messages", messages.str()).str();
  const json::Outline outline(body, 8 * json::default_depth);
  return canonicalize(Transcript(outline.root(), SIZE_MAX), hasher, rules, "", "").links.back().key;
}

bool gives_one_key(const ChangedLink& link, const Drift& drift) {
  const DriftRules rules = workers::drift_rules_of(drift);
  const Key later = key_under(rules, {link.later});
  return key_under(rules, {link.earlier}) == later || key_under(rules, {link.earlier, link.later}) == later;
}

std::optional<Drift> advise_on_reply(const ChangedLink& link) {
  std::array<AssistantTurn, 2> turns;
  for (const Message& message : link.earlier) turns[0].add(message);
  for (const Message& message : link.later) turns[1].add(message);
  if (turns[0].calls.empty() || !same_words(turns[1], turns[0]) || !same_call_ids(turns[1], turns[0]))
    return std::nullopt;
  const auto fits = [&](const ReadyRules& ready) {
    return ready.tidied_calls && has_sign_of(ready, link.user_agent, "");
  };
  return Drift{.agents = {std::string(std::ranges::find_if(ready_rules(), fits)->name)}};
}

std::size_t size_as_sent(std::span<const Message> messages) {
  std::size_t bytes = 0;
  for (const Message& message : messages) bytes += message.value.raw().size();
  return bytes;
}

}  // namespace

std::optional<Drift> advise_on_drift(const ChangedLink& link, const Drift& in_force, bool may_quote) {
  if (link.earlier.front().role == Role::assistant)
    return link.later.front().role == Role::assistant ? advise_on_reply(link) : std::nullopt;
  if (std::max(size_as_sent(link.earlier), size_as_sent(link.later)) > longest_searched) return std::nullopt;
  try {
    RuleSearch search(link, workers::drift_rules_of(in_force));
    search.try_ready_rules(link.user_agent);
    if (may_quote) search.try_patterns();
    Drift all = in_force;
    add_drift_rules(all, search.rules());
    return search.has_found() && gives_one_key(link, all) ? std::optional(search.rules()) : std::nullopt;
  } catch (const std::invalid_argument&) {
    return std::nullopt;  // RE2 has refused a guess
  }
}

void add_drift_rules(Drift& rules, const Drift& more) {
  for (const auto list : {&Drift::agents, &Drift::volatile_system, &Drift::moving_reminders}) {
    for (const std::string& entry : more.*list) {
      if (std::ranges::count(rules.*list, entry) == 0) (rules.*list).push_back(entry);
    }
  }
}

}  // namespace warmline::proxy
