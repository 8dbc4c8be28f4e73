#pragma once

#include <optional>

#include "workers/install/machine.hpp"

namespace CLI {  // NOLINT(readability-identifier-naming)
class App;
}

namespace warmline::cli {

// Adds `engine install`, which prints only the engine's path to stdout, and `engine check`. Both throw
// std::runtime_error if they fail.
void add_engine_commands(CLI::App& app);

// What WARMLINE_BACKEND asks for.
std::optional<workers::install::Backend> backend_from_environment();

}  // namespace warmline::cli
