#pragma once

#include <string>

#include "tools/import/tree.hpp"

// Asks warmline's own config reader, so that the import needs no copy of its rules. Both functions throw
// config::ConfigError with the first thing that `warmline check` would refuse on any machine.
namespace warmline::cli::importing {

void check_config(const std::string& yaml);
// `model` is one item of `models`.
void check_model(const Tree& model);

}  // namespace warmline::cli::importing
