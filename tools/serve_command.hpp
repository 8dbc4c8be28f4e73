#pragma once

#include <string>
#include <vector>

namespace CLI {  // NOLINT(readability-identifier-naming)
class App;
}

namespace warmline::cli {

// Adds `serve` and `check`. `engine_flags` are the words after "--".
void add_serve_commands(CLI::App& app, std::vector<std::string> engine_flags);

}  // namespace warmline::cli
