#include "tools/import/shared_args.hpp"

#include <algorithm>

#include "base/ascii.hpp"
#include "tools/import/commands.hpp"

namespace warmline::cli::importing {
namespace {

constexpr std::size_t deepest_args = 4;  // as warmline's config allows
constexpr std::size_t most_shared = 256;

void note_aliases(const Tree& args, std::set<std::string>& names) {
  for (const Tree& item : args.children) {
    if (item.kind == Tree::Kind::alias) names.insert(item.text);
  }
}

}  // namespace

SharedArgs::SharedArgs(const Tree& definitions, const Macros& macros) {
  for (const Tree& macro : definitions.children) {
    if (!is_word(macro.key, "_-") || shared_.size() == most_shared) continue;
    Macros scope = macros.for_model({});
    Shared entry{.name = macro.key, .flat = engine_args_in(split_command(scope.expand(macro.text)))};
    entry.args = entry.flat;
    entry.depth += put_aliases(entry.args, scope.used(), deepest_args - 1);
    if (!entry.flat.children.empty()) shared_.push_back(std::move(entry));
  }
}

// A macro holds only earlier ones, so going backwards finds the outer ones first.
std::size_t SharedArgs::put_aliases(Tree& args, const std::set<std::string>& used, std::size_t deepest) const {
  std::size_t depth = 0;
  for (std::size_t i = shared_.size(); i-- > 0;) {
    const Shared& entry = shared_[i];
    if (!used.contains(entry.name) || entry.depth > deepest) continue;
    const auto found = std::ranges::search(args.children, entry.flat.children, &Tree::equals);
    if (found.empty()) continue;
    *found.begin() = {.kind = Tree::Kind::alias, .text = entry.name};
    args.children.erase(found.begin() + 1, found.end());
    depth = std::max(depth, entry.depth);
  }
  return depth;
}

void SharedArgs::refer(Tree& args, const std::set<std::string>& used) {
  put_aliases(args, used, deepest_args);
  note_aliases(args, needed_);
  for (std::size_t i = shared_.size(); i-- > 0;) {
    if (needed_.contains(shared_[i].name)) note_aliases(shared_[i].args, needed_);
  }
}

void SharedArgs::write(Tree& root) const {
  for (const Shared& entry : shared_) {
    if (!needed_.contains(entry.name)) continue;
    Tree args = entry.args;
    args.anchor = entry.name;
    root.set("x-" + entry.name, std::move(args));
  }
}

}  // namespace warmline::cli::importing
