#pragma once

#include <string>
#include <vector>

#include "tools/import/commands.hpp"
#include "tools/import/tree.hpp"

// Turns a llama-swap model's `filters` into the `set` and `default` of a model and of its presets.
namespace warmline::cli::importing {

// A further name of a model.
struct OtherName {
  std::string name;
  std::string acts_as;  // its key in setParamsByID: the name itself, or the target of a selector
};

// `filters` has its macros expanded, in the keys of setParamsByID too. Each other name becomes an alias in `model`, or
// a preset if its requests are changed in another way than those for `id`.
void translate_filters(const Tree& filters, const std::string& id, const std::vector<OtherName>& others, Tree& model,
                       Notes& notes);

}  // namespace warmline::cli::importing
