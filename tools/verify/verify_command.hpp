#pragma once

#include <string>
#include <vector>

namespace CLI {  // NOLINT(readability-identifier-naming)
class App;
}

namespace warmline::verify {

// `command_line` is all of this process's, and `engine_flags` are its words after "--". `status` gets the exit status.
void add_verify_command(CLI::App& app, std::vector<std::string> command_line, std::vector<std::string> engine_flags,
                        int& status);

}  // namespace warmline::verify
