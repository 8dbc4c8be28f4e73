#pragma once

namespace CLI {  // NOLINT(readability-identifier-naming)
class App;
}

namespace warmline::cli {

// Adds `simulate`, which prints its report to stdout and throws std::runtime_error on bad input.
void add_simulate_command(CLI::App& app);

}  // namespace warmline::cli
