#pragma once

#include <functional>

#include "config/config.hpp"

namespace warmline::proxy {

struct ConfigSource {
  std::function<config::Config()> read;  // at the start, and for each reload
  std::function<bool()> has_changed;     // optional: asked every few seconds, on the pool
  bool is_file = false;                  // and not flags alone
};

// Serves until SIGTERM or SIGINT, then drains. Throws if it cannot start.
void serve(const ConfigSource& source);

}  // namespace warmline::proxy
