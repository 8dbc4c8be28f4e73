#pragma once

#include <set>
#include <string>
#include <vector>

#include "tools/import/macros.hpp"
#include "tools/import/tree.hpp"

namespace warmline::cli::importing {

// Keeps the macros that hold an engine's flags as YAML anchors, so that shared flags are still written once.
class SharedArgs {
 public:
  SharedArgs(const Tree& definitions, const Macros& macros);

  // Puts aliases in place of the items that came from the `used` macros. The list means the same afterwards.
  void refer(Tree& args, const std::set<std::string>& used);

  // Adds an "x-" key for each anchor that an alias needs.
  void write(Tree& root) const;

 private:
  struct Shared {
    std::string name;
    Tree flat;
    Tree args;  // with aliases of earlier macros
    std::size_t depth = 1;
  };

  // Returns the depth of the deepest list that it refers to.
  std::size_t put_aliases(Tree& args, const std::set<std::string>& used, std::size_t deepest) const;

  std::vector<Shared> shared_;  // in the file's order
  std::set<std::string> needed_;
};

}  // namespace warmline::cli::importing
