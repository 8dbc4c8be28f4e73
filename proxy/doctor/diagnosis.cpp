#include "proxy/doctor/diagnosis.hpp"

#include <algorithm>
#include <map>
#include <set>
#include <tuple>

#include <fmt/format.h>

#include "proxy/doctor/cures.hpp"
#include "proxy/doctor/drift_advice.hpp"
#include "proxy/report/reasons.hpp"
#include "transcript/json/text.hpp"
#include "transcript/keys/ready_rules.hpp"

namespace warmline::proxy {
namespace {

constexpr std::size_t most_patterns_in_cure = 8;

// A miss, and the drift rules that would have kept its turn cached.
struct MissCase {
  const TurnReport* turn;
  const config::Model* model;
  config::Drift rules;

  // The rule for its first change, which tells one kind of change from another. Empty if no rule fits.
  [[nodiscard]] std::string leading_rule() const {
    for (const auto* list : {&rules.volatile_system, &rules.moving_reminders, &rules.agents}) {
      if (!list->empty()) return list->front();
    }
    return "";
  }

  // One edit, even in many conversations, may well be meant. So a pattern, or a rule for calls, is advised only once it
  // fits several occasions: a value that has changed again, or a change at another place of a history.
  [[nodiscard]] std::size_t least_occasions() const {
    const ReadyRules* ready = ready_rules_named(leading_rule());
    return ready != nullptr && !ready->tidied_calls ? 1 : 2;
  }
  [[nodiscard]] std::string occasion() const {
    const bool has_value = turn->excerpt && ready_rules_named(leading_rule()) == nullptr;
    return fmt::format("{} {}", turn->miss.value().message, has_value ? turn->excerpt->later : "");
  }
};

// The misses of one model that have one cause and one cure.
struct Ailment {
  const MissCase* example = nullptr;  // that lost the most
  Cure cure;
  config::Drift rules;
  std::size_t turns = 0;
  std::size_t lost_tokens = 0;

  void add(const MissCase& miss) {
    ++turns;
    lost_tokens += miss.turn->lost_tokens().value_or(0);
    if (example == nullptr || miss.turn->lost_tokens() > example->turn->lost_tokens()) example = &miss;
  }

  [[nodiscard]] json::Object json() const {
    const std::string_view reason = name(example->turn->miss.value().reason);
    json::Object out;
    out.text("model", example->turn->model).text("reason", reason).text("meaning", meaning_of_miss(reason));
    out.number("turns", turns).number("lost_tokens", lost_tokens).text("cure", cure.text);
    if (!cure.config.empty()) out.text("config", cure.config);
    if (!cure.flags.empty()) out.text("flags", cure.flags);
    if (!cure.effect.empty()) out.text("effect", cure.effect);
    return out.raw("example", example->turn->json());
  }
};

// Nothing can be done for a model that a reload has removed.
std::vector<MissCase> misses_among(std::span<const TurnReport> turns, const config::Config& config) {
  std::vector<MissCase> cases;
  for (const TurnReport& turn : turns) {
    if (!turn.miss || !turn.first_token_s || turn.worker.empty()) continue;
    const auto model = std::ranges::find(config.models, turn.model, &config::Model::name);
    if (model == config.models.end()) continue;
    MissCase& added = cases.emplace_back(MissCase{&turn, &*model});
    if (router::is_edit(turn.miss->reason))
      added.rules = turn.excerpt ? turn.excerpt->rules : config::Drift{.agents = turn.ready_rules};
  }
  return cases;
}

std::vector<Ailment> ailments_of(const std::vector<MissCase>& cases, const config::Config& config, json::Value status) {
  std::map<std::pair<const config::Model*, std::string>, std::set<std::string>> occasions;
  for (const MissCase& miss : cases) {
    if (!miss.leading_rule().empty()) occasions[{miss.model, miss.leading_rule()}].insert(miss.occasion());
  }
  std::map<std::tuple<const config::Model*, router::Reason, std::string>, Ailment> by_cure;
  for (const MissCase& miss : cases) {
    const Missed missed{*miss.turn, *miss.model, config, status};
    const std::string rule = miss.leading_rule();
    const bool is_proven = !rule.empty() && occasions[{miss.model, rule}].size() >= miss.least_occasions();
    const Cure cure = is_proven ? Cure() : cure_without_rules(missed, !rule.empty());
    Ailment& ailment =
        by_cure[{miss.model, miss.turn->miss.value().reason, is_proven ? rule : cure.text + cure.config + cure.flags}];
    ailment.add(miss);
    if (is_proven &&
        ailment.rules.volatile_system.size() + ailment.rules.moving_reminders.size() < most_patterns_in_cure)
      add_drift_rules(ailment.rules, miss.rules);
    ailment.cure = is_proven ? cure_by_rules(missed, ailment.rules) : cure;
  }
  std::vector<Ailment> ailments;
  ailments.reserve(by_cure.size());
  for (auto& entry : by_cure) ailments.push_back(std::move(entry.second));
  std::ranges::stable_sort(ailments, std::greater(),
                           [](const Ailment& a) { return std::pair(a.lost_tokens, a.turns); });
  return ailments;
}

json::Array notes_on_fleet(json::Value status) {
  json::Array notes;
  for (const json::Value model : status["models"]) {
    if (model["cause"])
      notes.raw(json::quote(fmt::format("Model {} failed to load: {}", model["name"].text(), model["cause"].text())));
  }
  for (const json::Value worker : status["workers"]) {
    const std::string name = fmt::format("Worker {} of {}", worker["name"].text(), worker["model"].text());
    if (worker["cause"]) notes.raw(json::quote(fmt::format("{} is down: {}", name, worker["cause"].text())));
    if (worker["shortcomings"]) notes.raw(json::quote(fmt::format("{}: {}", name, worker["shortcomings"].text())));
  }
  return notes;
}

}  // namespace

std::string doctor_json(const config::Config& config, std::string_view status, std::span<const TurnReport> turns) {
  const json::Outline server(status);
  const std::vector<MissCase> cases = misses_among(turns, config);
  json::Array causes;
  for (const Ailment& ailment : ailments_of(cases, config, server.root())) causes.add(ailment.json());
  const auto is_served = [](const TurnReport& turn) { return turn.first_token_s && !turn.worker.empty(); };
  json::Object out;
  out.number("turns", std::ranges::count_if(turns, is_served)).raw("causes", causes.str());
  return out.raw("notes", notes_on_fleet(server.root()).str()).str();
}

}  // namespace warmline::proxy
