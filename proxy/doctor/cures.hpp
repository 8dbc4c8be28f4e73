#pragma once

#include <string>

#include "config/config.hpp"
#include "proxy/report/turn_report.hpp"

// What to do about a miss, in the way that suits how this server runs.
namespace warmline::proxy {

struct Cure {
  std::string text;
  std::string config;  // YAML to merge into the config file, or to begin one with
  std::string flags;   // for `warmline serve`, if it has no config file
  std::string effect;  // of drift rules, on what the model reads
};

// A turn that missed, and the server as it is now.
struct Missed {
  const TurnReport& turn;
  const config::Model& model;
  const config::Config& config;
  json::Value status;  // as /api/status gives it
};

Cure cure_by_rules(const Missed& missed, const config::Drift& rules);
// A rule is unproven if it fits the turn, but the change that it would hide may well have been meant.
Cure cure_without_rules(const Missed& missed, bool has_unproven_rule);

}  // namespace warmline::proxy
