#include "proxy/doctor/cures.hpp"

#include <algorithm>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/ascii.hpp"
#include "config/units.hpp"
#include "proxy/doctor/drift_advice.hpp"
#include "transcript/json/text.hpp"
#include "transcript/keys/ready_rules.hpp"

namespace warmline::proxy {
namespace {

using router::Reason;

constexpr double nearly_full = 0.8;

bool has_config_file(const Missed& missed) { return missed.status["has_config_file"].is_true(); }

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

// Empty if the client cannot help.
std::string_view client_cure(Reason reason) {
  switch (reason) {
    case Reason::tools_changed:
      return "Have the client send the same tools on every turn. To forbid calls, it can send tool_choice: none.";
    case Reason::options_changed:
      return "Have the client keep its preset, reasoning effort and template options for the whole conversation.";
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
      return "Tell the client a smaller context, so that it compacts sooner.";
    default:
      return {};
  }
}

// The config expands "${", and "$${" is its escape.
std::string yaml_text(std::string text) {
  for (auto at = text.find("${"); at != std::string::npos; at = text.find("${", at + 3)) text.insert(at, "$");
  return json::quote(text);
}

// In single quotes, a pattern needs no second set of backslashes.
std::string yaml_patterns(const std::vector<std::string>& patterns) {
  std::vector<std::string> items;
  for (const std::string& pattern : patterns) {
    const bool is_plain = pattern.find("${") == std::string::npos &&
                          std::ranges::none_of(pattern, [](unsigned char c) { return c == '\'' || c < ' '; });
    items.push_back(is_plain ? "'" + pattern + "'" : yaml_text(pattern));
  }
  return fmt::format("[{}]", fmt::join(items, ", "));
}

// The keys of `drift` that gain a rule, each with all that it should then hold.
std::vector<std::string> drift_lines(const config::Drift& in_force, config::Drift added) {
  std::vector<std::string> lines;
  if (std::erase(added.agents, "dates") > 0 && !in_force.date_lines) lines.emplace_back("date_lines: true");
  if (std::erase(added.agents, "tidied-calls") > 0 && !in_force.tidied_calls) lines.emplace_back("tidied_calls: true");
  config::Drift all = in_force;
  add_drift_rules(all, added);
  if (all.agents != in_force.agents) lines.push_back(fmt::format("agents: [{}]", fmt::join(all.agents, ", ")));
  if (all.volatile_system != in_force.volatile_system)
    lines.push_back("volatile_system: " + yaml_patterns(all.volatile_system));
  if (all.moving_reminders != in_force.moving_reminders)
    lines.push_back("moving_reminders: " + yaml_patterns(all.moving_reminders));
  return lines;
}

std::string effect_of(const config::Drift& rules) {
  std::vector<std::string_view> effects;
  for (const ReadyRules& ready : ready_rules()) {
    if (std::ranges::count(rules.agents, ready.name) > 0) effects.push_back(ready.effect);
  }
  if (!rules.volatile_system.empty())
    effects.emplace_back(
        "The model goes on reading what the pattern matched when the conversation began, and sees no later value.");
  if (std::ranges::any_of(rules.moving_reminders, [](const std::string& pattern) { return pattern.ends_with(".*"); })) {
    effects.emplace_back(
        "The model goes on reading that text and the rest of its message, even after the client has changed them.");
  } else if (!rules.moving_reminders.empty()) {
    effects.emplace_back(
        "The model goes on reading such a block as it first stood, even after the client has changed or removed it.");
  }
  return fmt::format("{}", fmt::join(effects, " "));
}

// The least that a config file needs to serve the model as the flags do.
std::string first_config(const Missed& missed) {
  const config::Model& model = missed.model;
  std::string text = fmt::format("data_dir: {}\nmodels:\n  - name: {}", yaml_text(missed.config.data_dir.string()),
                                 yaml_text(model.listed_as.empty() ? model.name : model.listed_as));
  if (model.launch) text += fmt::format("\n    launch: {{model: {}}}", yaml_text(model.launch->model.string()));
  std::vector<std::string> urls;
  urls.reserve(model.workers.size());
  for (const config::WorkerConfig& worker : model.workers) urls.push_back(yaml_text(worker.url.text()));
  if (!urls.empty()) text += fmt::format("\n    workers: [{}]", fmt::join(urls, ", "));
  if (!model.drift.agents.empty())
    text += fmt::format("\n    drift: {{agents: [{}]}}", fmt::join(model.drift.agents, ", "));
  return text;
}

// For a top-level setting that has no flag. `aim` is the start of a sentence.
Cure by_setting(const Missed& missed, std::string_view aim, std::string yaml, std::string_view then) {
  if (has_config_file(missed))
    return {fmt::format("{}, add this to the config file and {}.", aim, then), std::move(yaml)};
  return {
      fmt::format("{}, warmline needs a config file. Save this as warmline.yaml, add what your other flags set, and "
                  "run warmline serve --config warmline.yaml.",
                  aim),
      first_config(missed) + "\n" + yaml};
}

std::string model_entry_with(const Missed& missed, std::string_view section, const std::vector<std::string>& lines) {
  return fmt::format("models:\n  - name: {}\n    {}:\n      {}", yaml_text(missed.model.name), section,
                     fmt::join(lines, "\n      "));
}

// A folder's entry stands for models that have none of their own.
std::string_view entry_in_file(const Missed& missed) {
  return missed.model.launch && missed.config.loading ? "the entry of the model or of its folder" : "the model's entry";
}

// The worker that served a turn, and how its flags can be changed.
class Culprit {
 public:
  explicit Culprit(const Missed& missed) : missed_(missed) {
    for (const json::Value each : missed.status["workers"]) {
      if (each["name"].text() == missed.turn.worker && each["model"].text() == missed.turn.model) worker_ = each;
    }
    // A launched worker is not listed while its model is unloaded.
    is_launched_ = missed.model.launch && (!worker_ || worker_["launched"].is_true());
  }

  [[nodiscard]] bool is_host() const { return worker_["engine"].escaped() == "warmline"; }

  [[nodiscard]] Cure cure(Reason reason) const {
    const bool may_be_engines = reason == Reason::continuation_failed || reason == Reason::engine_reused_less ||
                                (reason == Reason::template_drift && !is_faithful());
    if (may_be_engines && worker_["shortcomings"]) return mend_shortcomings();
    switch (reason) {
      case Reason::evicted:
        return for_eviction();
      case Reason::context_full:
        return more_context();
      case Reason::slot_busy:
        return more_slots("The client sends several requests of one conversation at once.");
      case Reason::template_drift:
        return {
            is_faithful()
                ? "Remove `continuation: faithful` from this model, so that replies stay cached as they were sampled."
                : "Have the client replay all replies in one way: each with its reasoning, or none."};
      case Reason::worker_lost:
        return {is_launched_ ? fmt::format("Its engine was restarted. If you did not ask for that, {}", see_log())
                             : "Drain a worker before you stop it: warmline workers drain NAME."};
      case Reason::snapshot_damaged:
        return {fmt::format("Check the disk under {}, and that nothing else deletes files there.",
                            missed_.config.snapshots.dir.string())};
      case Reason::engine_reused_less:
        return {is_launched_ ? "The engine did not keep what it was expected to: " + see_log()
                             : "Keep other clients off the worker, and check that its prefix cache is on."};
      default:
        return {"The server's log names the cause, near the time of the example."};
    }
  }

 private:
  [[nodiscard]] bool is_faithful() const { return missed_.model.continuation == config::Continuation::faithful; }
  [[nodiscard]] bool is_fitted() const { return is_launched_ && missed_.model.launch.value().command.empty(); }
  [[nodiscard]] std::string see_log() const {
    const std::string& name = missed_.model.name;
    return fmt::format("look for the cause with warmline logs {}.", is_word(name, "_.-:/") ? name : "MODEL");
  }

  [[nodiscard]] std::string how_to_change_flags() const {
    if (!is_launched_) return fmt::format("Change how worker {} is started.", missed_.turn.worker);
    if (!is_fitted()) return "Change this model's launch.command, and run warmline reload.";
    return has_config_file(missed_) ? "The engine's flags are in this model's launch.args."
                                    : "The engine's flags go after -- in warmline serve.";
  }

  [[nodiscard]] Cure mend_shortcomings() const {
    return {fmt::format("{} {}", how_to_change_flags(), worker_["shortcomings"].text())};
  }

  // `key` is both a key of `launch` and a flag.
  [[nodiscard]] Cure with_launch(std::string_view text, std::string_view key, std::size_t value,
                                 std::string_view price) const {
    if (!has_config_file(missed_))
      return {.text = fmt::format("{} restart warmline serve with this flag. {}", text, price),
              .flags = fmt::format("--{} {}", key, value)};
    return {fmt::format("{} put this in {}, and run warmline reload. {}", text, entry_in_file(missed_), price),
            model_entry_with(missed_, "launch", {fmt::format("{}: {}", key, value)})};
  }

  [[nodiscard]] Cure more_slots(std::string_view cause) const {
    if (!is_fitted()) return {fmt::format("{} The engine needs more slots. {}", cause, how_to_change_flags())};
    const config::Launch& launch = missed_.model.launch.value();
    const std::size_t slots = std::max(worker_["slots"].size(), launch.slots.value_or(1));
    return with_launch(fmt::format("{} For more slots,", cause), "slots",
                       std::max(slots, missed_.turn.slot.value_or(0) + 1) + 1,
                       launch.context ? "Each slot takes memory for a whole context, which can move layers off the GPU."
                                      : "If the GPU lacks the memory, each slot then gets a smaller context.");
  }

  [[nodiscard]] Cure more_context() const {
    const std::string_view by_client = client_cure(Reason::context_full);
    if (!is_fitted()) return {fmt::format("{} Or give the engine a larger one. {}", by_client, how_to_change_flags())};
    const config::Launch& launch = missed_.model.launch.value();
    if (launch.context == config::trained_context)
      return {fmt::format("{} The model has all the context that it was trained for.", by_client)};
    const bool has_file = has_config_file(missed_);
    if (launch.context) {
      return {fmt::format("{} Or raise {}, as far as the model was trained and the GPU has memory.", by_client,
                          has_file ? "launch.context" : "--context")};
    }
    if (worker_["slots"].size() <= 1)
      return {fmt::format("{} warmline chose this context to fit the model and the memory.", by_client)};
    return with_launch(fmt::format("{} Or, for a larger one,", by_client), "slots", 1,
                       "The context is chosen to fit the GPU, so it grows only if memory was the limit.");
  }

  [[nodiscard]] Cure for_eviction() const {
    const config::Snapshots& snapshots = missed_.config.snapshots;
    if (worker_["engine"] ? worker_["slots"].empty() : !missed_.turn.slot) {
      return {
          "The engine's cache is too small for the conversations under way. Give it more memory for KV, or add a "
          "worker."};
    }
    if (!snapshots.enabled) return {"Turn snapshots on, and restart warmline.", "snapshots:\n  enabled: true"};
    if (worker_["engine"] && !worker_["snapshots"].is_true()) {
      if (is_fitted()) return more_slots(worker_["shortcomings"].text());
      const std::string whom = is_launched_ ? "this model's launch.command" : "worker " + missed_.turn.worker;
      return {fmt::format("Start {} with --slot-save-path {}. {}", whom, snapshots.dir.string(),
                          worker_["shortcomings"].text())};
    }
    if (missed_.status["snapshots"]["bytes"].number().value_or(0) >=
        nearly_full * static_cast<double>(snapshots.max_size)) {
      return by_setting(missed_, "To give snapshots more room",
                        "snapshots:\n  max_size: " + config::format_size(2 * snapshots.max_size), "restart warmline");
    }
    if (missed_.turn.lost_tokens() < snapshots.min_tokens)
      return more_slots("These conversations are too short to be saved.");
    return more_slots(fmt::format(
        "Its snapshot had expired, could not be saved, or would have taken longer to save than to prefill. Check the "
        "disk under {}{}.",
        snapshots.dir.string(), has_config_file(missed_) ? ", snapshots.ttl and snapshots.daily_writes" : ""));
  }

  const Missed& missed_;
  json::Value worker_;
  bool is_launched_ = false;
};

}  // namespace

Cure cure_by_rules(const Missed& missed, const config::Drift& rules) {
  const std::vector<std::string> lines = drift_lines(missed.model.drift, rules);
  if (lines.empty()) return {"The model has the drift rule for this now. These misses are from before."};
  if (!has_config_file(missed)) {
    return {.text = "Restart warmline serve with this flag added. Each conversation under way misses once more.",
            .flags = fmt::format("--drift {}", fmt::join(rules.agents, " --drift ")),
            .effect = effect_of(rules)};
  }
  return {.text = fmt::format(
              "Put this drift rule in {}, and run warmline reload. Each conversation under way misses once more.",
              entry_in_file(missed)),
          .config = model_entry_with(missed, "drift", lines),
          .effect = effect_of(rules)};
}

Cure cure_without_rules(const Missed& missed, bool has_unproven_rule) {
  const Reason reason = missed.turn.miss.value().reason;
  const Culprit culprit(missed);
  const std::string text = fmt::format("{}{}", client_cure(reason), client_setting(reason, missed.turn.user_agent));
  if (culprit.is_host() && reason != Reason::worker_lost) {
    return {fmt::format("{}{}Host {} keeps this conversation, so run warmline doctor there.", text,
                        text.empty() ? "" : " ", missed.turn.worker)};
  }
  if (text.empty() || reason == Reason::context_full) return culprit.cure(reason);
  if (has_unproven_rule)
    return {text + " One such change may be meant. If it comes again, doctor proposes a drift rule."};
  if (!router::is_change(reason) || missed.config.excerpts.enabled) return {text};
  Cure cure = by_setting(missed, "To see what changed, and to get a drift rule for it where one fits",
                         "excerpts:\n  enabled: true", "run warmline reload");
  cure.text = text + " " + cure.text;
  return cure;
}

}  // namespace warmline::proxy
