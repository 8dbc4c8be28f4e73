#pragma once

#include <atomic>

#include "config/config.hpp"
#include "proxy/live.hpp"
#include "router/resume_rules.hpp"
#include "transcript/drift_rules.hpp"
#include "transcript/option_rules.hpp"

namespace warmline::proxy {

// The settings of a model that a reload changes. A request keeps those that it began with.
struct Tuning {
  explicit Tuning(const config::Model& settings);

  config::Continuation continuation;
  DriftRules drift;
  config::Paging paging;
};

// A configured model, with what the probes of its workers have shown.
struct Model {
  Model(std::size_t position, config::Model settings);

  const std::size_t index;
  const config::Model config;  // as it was at the start
  Live<Tuning> tuning;
  const router::ResumeRules rules;
  Live<OptionRules> options{OptionRules()};  // if all its workers agree
  std::atomic<bool> has_engine = false;      // some worker's slots are warmline's to manage
  std::atomic<bool> only_hosts = false;      // every worker is another warmline
  // False while some engine cannot continue sampled text, without and with tools.
  std::atomic<bool> splices_answers = true;
  std::atomic<bool> splices_calls = true;

  [[nodiscard]] bool is_live(bool with_tools) const {
    return tuning->continuation == config::Continuation::live && (with_tools ? splices_calls : splices_answers);
  }
};

}  // namespace warmline::proxy
