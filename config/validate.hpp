#pragma once

#include <vector>

#include "config/load.hpp"

namespace warmline::config {

// Fills in derived defaults, and returns all that is wrong. Calling it again changes nothing.
[[nodiscard]] std::vector<Finding> validate(Config& config);

}  // namespace warmline::config
