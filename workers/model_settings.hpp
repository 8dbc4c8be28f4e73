#pragma once

#include <any>

#include "base/waits.hpp"
#include "config/reloadable.hpp"
#include "router/slots/resume_rules.hpp"
#include "transcript/keys/drift_rules.hpp"

namespace warmline::workers {

[[nodiscard]] DriftRules drift_rules_of(const config::Drift& drift);

// The settings of a model that a reload changes. A request keeps those that it began with.
struct Tuning {
  explicit Tuning(const config::Model& settings);

  config::Continuation continuation;
  DriftRules drift;
  config::Paging paging;
  config::Model source;  // all of it, as last reloaded
};

// What a probe found in a model's latest launch, in its engine's own form. Thread-safe.
class ProbeMemo {
 public:
  // Runs `probe` unless it has run for this key before. An empty key matches none.
  template <typename Probe>
  auto recall(const std::string& key, Probe probe) {
    if (key.empty()) return probe();
    const Semaphore::Pass alone = semaphore_.enter();
    if (key != key_) {
      found_ = probe();
      key_ = key;
    }
    return std::any_cast<decltype(probe())>(found_);
  }

 private:
  Semaphore semaphore_;
  std::string key_;
  std::any found_;
};

struct ModelSettings {
  explicit ModelSettings(config::Model settings);

  // As /v1/models and its workers know it.
  [[nodiscard]] const std::string& listed_name() const {
    return tuning->source.listed_as.empty() ? config.name : tuning->source.listed_as;
  }

  const config::Model config;  // as it was when the model was added
  const router::ResumeRules rules;
  Reloadable<Tuning> tuning;
  mutable ProbeMemo probed;
};

}  // namespace warmline::workers
