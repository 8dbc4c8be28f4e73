#pragma once

#include <string>
#include <vector>

#include "tools/import/tree.hpp"
#include "tools/import/words.hpp"

// Turns a llama-swap model's `cmd`, and the keys that go with it, into the way that warmline runs the model.
namespace warmline::cli::importing {

using Notes = std::vector<std::string>;

// `model` has its macros expanded. Returns a map with `launch`, or with `workers` for a server that warmline cannot
// start. Throws config::ConfigError if there is no way to serve it.
[[nodiscard]] Tree translate_command(const Tree& model, Notes& notes);

// What a part of a llama-server's command line adds to `launch.args`.
[[nodiscard]] Tree engine_args_in(const Words& words);

// llama-swap counts in seconds. A value that has a unit nonetheless keeps it. `value` must not be empty.
[[nodiscard]] Tree duration_of(const std::string& value);

}  // namespace warmline::cli::importing
