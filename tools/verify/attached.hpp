#pragma once

#include <string>

#include "config/config.hpp"

namespace warmline::verify {

// Looks at a running engine, and changes nothing in it. Returns its version, if it tells one. Throws
// config::ConfigError if it has slots that someone has used, unless `may_evict`, and std::runtime_error if it does not
// answer.
[[nodiscard]] std::string inspect_attached(const config::WorkerConfig& worker, bool may_evict);

}  // namespace warmline::verify
