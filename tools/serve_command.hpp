#pragma once

namespace CLI {  // NOLINT(readability-identifier-naming)
class App;
}

namespace warmline::cli {

// Adds `serve` and `check`.
void add_serve_commands(CLI::App& app);

}  // namespace warmline::cli
