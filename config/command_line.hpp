#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "config/config.hpp"

// Command lines as people paste them. Both functions throw ConfigError.
namespace warmline::config {

// Splits as a shell would, with quotes, backslashes and comments, but every line belongs to the one command. A word
// that starts with "~/" starts with `home` instead.
[[nodiscard]] std::vector<std::string> split_words(std::string_view line, std::string_view home);

// Moves what a whole command line says into the keys that own it: leading NAME=value words, and, if `args` starts
// with the engine's name, its path, model, draft, slots and context. Its address is dropped.
void adopt_command_line(Launch& launch);

}  // namespace warmline::config
