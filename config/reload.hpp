#pragma once

#include <string>
#include <vector>

#include "config/config.hpp"

namespace warmline::config {

// What a running process can take over from a changed file. Keys are named by their paths, never with their values.
struct Reload {
  Config next;  // the running config with those changes
  std::vector<std::string> applied;
  std::vector<std::string> need_restart;
};

// Throws ConfigError for a change that would end authentication.
[[nodiscard]] Reload plan_reload(const Config& running, const Config& wanted);

}  // namespace warmline::config
