#pragma once

namespace CLI {  // NOLINT(readability-identifier-naming)
class App;
}

namespace warmline::cli {

// Adds `engine install`, which prints only the engine's path to stdout, and throws std::runtime_error if it fails.
void add_engine_commands(CLI::App& app);

}  // namespace warmline::cli
