#pragma once

#include "tools/import/llama_swap.hpp"
#include "tools/import/tree.hpp"

namespace warmline::cli::importing {

// Puts the whole config together. A model that cannot be carried over is left out, with a note. Throws
// config::ConfigError if none is left, or if the fault is not one model's.
[[nodiscard]] Imported translate(const Tree& file);

}  // namespace warmline::cli::importing
