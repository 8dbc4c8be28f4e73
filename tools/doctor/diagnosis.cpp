#include "tools/doctor/diagnosis.hpp"

#include <algorithm>
#include <map>
#include <set>

#include <fmt/format.h>

#include "base/ascii.hpp"
#include "config/units.hpp"
#include "router/history/miss.hpp"
#include "tools/doctor/drift_advice.hpp"
#include "transcript/json/text.hpp"

namespace warmline::cli {
namespace {

using json::Value;
using router::Reason;

constexpr double nearly_full = 0.8;

struct Cure {
  std::string text;
  std::string config;
  std::string effect;
};

// What some agents can be told, by their own documentation.
std::string_view client_setting(Reason reason, std::string_view user_agent) {
  struct Setting {
    std::string_view agent;
    Reason reason;
    std::string_view text;
  };
  static constexpr std::array<Setting, 3> settings{{
      {"claude-cli", Reason::tools_changed,
       " In Claude Code, set ENABLE_TOOL_SEARCH=true and MCP_CONNECTION_NONBLOCKING=0."},
      {"claude-cli", Reason::system_changed, " In Claude Code, set CLAUDE_CODE_DISABLE_GIT_INSTRUCTIONS=1."},
      {"opencode", Reason::message_edited, " In OpenCode, set OPENCODE_DISABLE_PRUNE=1."},
  }};
  const std::string agent = lowercase(user_agent);
  for (const Setting& setting : settings) {
    if (setting.reason == reason && agent.find(setting.agent) != std::string::npos) return setting.text;
  }
  return {};
}

std::string_view usual_cure(Reason reason) {
  switch (reason) {
    case Reason::tools_changed:
      return "Have the client send the same tools on every turn. To forbid calls, it can send tool_choice: none.";
    case Reason::options_changed:
      return "Have the client keep its reasoning effort and template options for the whole conversation.";
    case Reason::system_changed:
      return "Have the client keep its system prompt, and put what changes into its newest message.";
    case Reason::message_edited:
      return "Have the client leave earlier messages as they were, and add to the end instead.";
    case Reason::reply_edited:
      return "Have the client send each reply back as it came. It may leave out the reasoning.";
    case Reason::history_shortened:
      return "Tell the client the model's real context size, and have it shorten the history seldom and by much.";
    case Reason::reply_incomplete:
      return "Raise the client's limit on output tokens, and its timeouts.";
    case Reason::regenerated:
      return "If no user asked for these again, the client is retrying: raise its timeouts, or have it stream.";
    case Reason::context_full:
      return "Raise the model's context, or tell the client a smaller one, so that it compacts sooner.";
    case Reason::template_drift:
      return "Remove `continuation: faithful` from this model, so that replies stay cached as they were sampled.";
    case Reason::slot_busy:
      return "The client sends several requests of one conversation at once. Give the model more slots.";
    case Reason::worker_lost:
      return "Drain a worker before you stop it: warmline workers drain NAME. Against crashes, lower "
             "snapshots.save_idle.";
    case Reason::snapshot_damaged:
      return "Check the disk under snapshots.dir, and that nothing else deletes files there.";
    case Reason::engine_reused_less:
      return "Keep other clients off the worker, and check that its prefix cache is on.";
    default:
      return "The server's log names the cause, near the time of the example.";
  }
}

Value worker_of(Value status, Value turn) {
  for (const Value worker : status["workers"]) {
    if (worker["name"].escaped() == turn["worker"].escaped() && worker["model"].escaped() == turn["model"].escaped())
      return worker;
  }
  return {};
}

Cure cure_for_eviction(Value status, Value turn, Value worker) {
  const Value snapshots = status["snapshots"];
  if (worker["slots"].empty()) {
    return {
        "The engine's cache is too small for the conversations under way. Give it more memory for KV, or add a "
        "worker."};
  }
  if (!snapshots["enabled"].is_true())
    return {"Turn snapshots on, and restart warmline.", "snapshots:\n  enabled: true"};
  if (!worker["snapshots"].is_true()) {
    return {fmt::format("Start worker {} with --slot-save-path {}. {}", worker["name"].text(), snapshots["dir"].text(),
                        worker["shortcomings"].text())};
  }
  const std::size_t budget = snapshots["max_bytes"].count().value_or(0);
  if (snapshots["bytes"].number().value_or(0) >= nearly_full * static_cast<double>(budget)) {
    return {"Give snapshots more room, and restart warmline.",
            "snapshots:\n  max_size: " + config::format_size(2 * std::uint64_t{budget})};
  }
  if (turn["lost_tokens"].count() < snapshots["min_tokens"].count())
    return {"These conversations are too short to be saved. Give the model more slots, or lower snapshots.min_tokens."};
  return {
      "Its snapshot had expired, could not be saved, or would have taken longer to save than to prefill. Raise "
      "snapshots.ttl, and check snapshots.max_size, snapshots.daily_writes and the disk."};
}

Cure cure_by_rule(const DriftAdvice& rule, Value turn) {
  std::string value = "true";
  if (!rule.pattern.empty()) value = "[" + json::quote(rule.pattern) + "]";
  // In single quotes, a pattern needs no second set of backslashes.
  if (!rule.pattern.empty() && std::ranges::none_of(rule.pattern, [](unsigned char c) { return c == '\'' || c < ' '; }))
    value = "['" + rule.pattern + "']";
  return {"Add this drift rule, and run warmline reload. Each conversation under way misses once more.",
          fmt::format("models:\n  - name: {}\n    drift:\n      {}: {}", turn["model"].raw(), rule.key, value),
          rule.effect()};
}

Cure cure_without_rule(Value status, Value turn, Reason reason) {
  const Value worker = worker_of(status, turn);
  if (reason == Reason::evicted && worker) return cure_for_eviction(status, turn, worker);
  const bool is_engines = reason == Reason::continuation_failed || reason == Reason::engine_reused_less;
  if (is_engines && worker["shortcomings"])
    return {fmt::format("Change how worker {} is started. {}", worker["name"].text(), worker["shortcomings"].text())};
  std::string text = fmt::format("{}{}", usual_cure(reason), client_setting(reason, turn["user_agent"].escaped()));
  if (!router::is_change(reason) || status["keeps_excerpts"].is_true()) return {text};
  return {
      text +
          " To see what changed, and to get a drift rule for it where one fits, keep excerpts and run warmline reload.",
      "excerpts:\n  enabled: true"};
}

std::vector<std::string> notes_on_fleet(Value status) {
  std::vector<std::string> notes;
  for (const Value model : status["models"]) {
    if (model["cause"])
      notes.push_back(fmt::format("Model {} failed to load: {}", model["name"].text(), model["cause"].text()));
  }
  for (const Value worker : status["workers"]) {
    const std::string name = fmt::format("Worker {} of {}", worker["name"].text(), worker["model"].text());
    if (worker["cause"]) notes.push_back(fmt::format("{} is down: {}", name, worker["cause"].text()));
    if (worker["shortcomings"]) notes.push_back(fmt::format("{}: {}", name, worker["shortcomings"].text()));
  }
  return notes;
}

struct Case {
  Value turn;
  Reason reason;
  std::optional<DriftAdvice> rule;
};

}  // namespace

Diagnosis diagnose(Value status, Value turns) {
  Diagnosis out{.notes = notes_on_fleet(status)};
  std::vector<Case> cases;
  std::map<std::pair<std::string_view, std::string>, std::set<std::string_view>> occasions;
  for (const Value turn : turns) {
    if (turn["first_token_ms"]) ++out.turns;
    const auto* const named = std::ranges::find(router::reason_names, turn["miss"].escaped());
    if (named == router::reason_names.end() || !turn["first_token_ms"]) continue;
    const Case& added = cases.emplace_back(Case{turn, static_cast<Reason>(named - router::reason_names.begin()),
                                                advise_on_drift(*named, turn["excerpt"])});
    if (const auto& rule = added.rule)
      occasions[{turn["model"].escaped(), rule->key + rule->pattern}].insert(rule->occasion_of(turn));
  }
  std::map<std::array<std::string, 4>, Ailment> ailments;
  for (const auto& [turn, reason, rule] : cases) {
    const bool rule_fits =
        rule && occasions[{turn["model"].escaped(), rule->key + rule->pattern}].size() >= rule->least_occasions();
    const Cure cure = rule_fits ? cure_by_rule(*rule, turn) : cure_without_rule(status, turn, reason);
    const Ailment fresh{turn["model"].text(), turn["miss"].text(), cure.text, cure.config, cure.effect};
    Ailment& ailment = ailments.try_emplace({fresh.model, fresh.reason, cure.text, cure.config}, fresh).first->second;
    ++ailment.turns;
    ailment.lost_tokens += turn["lost_tokens"].count().value_or(0);
    if (!ailment.example || turn["lost_tokens"].count() > ailment.example["lost_tokens"].count())
      ailment.example = turn;
  }
  for (auto& entry : ailments) out.ailments.push_back(std::move(entry.second));
  std::ranges::stable_sort(out.ailments, std::greater(),
                           [](const Ailment& a) { return std::pair(a.lost_tokens, a.turns); });
  return out;
}

}  // namespace warmline::cli
