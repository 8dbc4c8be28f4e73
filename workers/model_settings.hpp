#pragma once

#include "config/reloadable.hpp"
#include "router/resume_rules.hpp"
#include "transcript/drift_rules.hpp"

namespace warmline::workers {

// The settings of a model that a reload changes. A request keeps those that it began with.
struct Tuning {
  explicit Tuning(const config::Model& settings);

  config::Continuation continuation;
  DriftRules drift;
  config::Paging paging;
};

struct ModelSettings {
  explicit ModelSettings(config::Model settings);

  const config::Model config;  // as it was at the start
  const router::ResumeRules rules;
  Reloadable<Tuning> tuning;
};

}  // namespace warmline::workers
