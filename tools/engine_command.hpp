#pragma once

#include <optional>

#include "workers/install/machine.hpp"

namespace CLI {  // NOLINT(readability-identifier-naming)
class App;
}

namespace warmline::cli {

// Adds `engine install`, which prints only the engine's path to stdout, and throws std::runtime_error if it fails.
void add_engine_commands(CLI::App& app);

// What WARMLINE_BACKEND asks for.
std::optional<workers::install::Backend> backend_from_environment();

}  // namespace warmline::cli
