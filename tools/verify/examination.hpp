#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "tools/verify/private_server.hpp"
#include "tools/verify/report.hpp"

namespace warmline::verify {

struct Plan {
  std::string model;
  std::string template_options;       // a JSON object
  std::optional<std::size_t> tokens;  // of the conversation; unset: by the engine's speed
  std::string why_no_snapshots;       // if the workers turn out to get none
};

// Holds the conversations, and judges them. It tells of its progress on standard error. An error from the server ends
// it with a failed check. Throws config::ConfigError if the context is too short, and as PrivateServer does.
[[nodiscard]] Report examine(PrivateServer& server, const std::vector<Worker>& workers, const Plan& plan);

}  // namespace warmline::verify
