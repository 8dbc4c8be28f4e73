#include "workers/model_settings.hpp"

#include <algorithm>

#include "transcript/keys/ready_rules.hpp"

namespace warmline::workers {

DriftRules drift_rules_of(const config::Drift& drift) {
  config::Drift all = drift;
  const auto add = [](std::vector<std::string>& patterns, std::string_view pattern) {
    if (!pattern.empty() && std::ranges::count(patterns, pattern) == 0) patterns.emplace_back(pattern);
  };
  // In the table's order, so that the order of the names changes no key.
  for (const ReadyRules& ready : ready_rules()) {
    if (std::ranges::count(drift.agents, ready.name) == 0) continue;
    add(all.volatile_system, ready.volatile_system);
    add(all.moving_reminders, ready.moving_reminder);
    all.date_lines = all.date_lines || ready.date_lines;
    all.tidied_calls = all.tidied_calls || ready.tidied_calls;
  }
  if (all.date_lines) add(all.volatile_system, date_line_pattern);
  return {all.volatile_system, all.moving_reminders, all.tidied_calls};
}

Tuning::Tuning(const config::Model& settings)
    : continuation(settings.continuation),
      drift(drift_rules_of(settings.drift)),
      paging(settings.paging),
      source(settings) {}

ModelSettings::ModelSettings(config::Model settings)
    : config(std::move(settings)),
      rules(config.resume.page, config.resume.lookahead, config.resume.grid),
      tuning(Tuning(config)) {}

}  // namespace warmline::workers
