#include "workers/model_settings.hpp"

namespace warmline::workers {

DriftRules drift_rules_of(const config::Drift& drift) {
  std::vector<std::string> volatile_system = drift.volatile_system;
  if (drift.date_lines) volatile_system.emplace_back(date_line_pattern);
  return {volatile_system, drift.moving_reminders, drift.tidied_calls};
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
