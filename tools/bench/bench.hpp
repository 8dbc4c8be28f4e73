#pragma once

namespace CLI {  // NOLINT(readability-identifier-naming)
class App;
}

namespace warmline::cli {

// Adds `bench`, which prints its summary to stdout and throws std::runtime_error if a turn failed.
void add_bench_command(CLI::App& app);

}  // namespace warmline::cli
