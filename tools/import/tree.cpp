#include "tools/import/tree.hpp"

#include <algorithm>
#include <set>

#include <fmt/format.h>
#include <yaml-cpp/yaml.h>

#include "base/ascii.hpp"
#include "base/typed_text.hpp"
#include "config/load.hpp"

namespace warmline::cli::importing {
namespace {

// Aliases can make a short file stand for an endless value.
constexpr std::size_t deepest_tree = 24;
constexpr std::size_t largest_tree = 32 * config::mib;

class TreeReader {
 public:
  Tree read(const YAML::Node& node, std::size_t depth) {
    size_ += sizeof(Tree);
    if (depth > deepest_tree || size_ > largest_tree)
      throw YAML::Exception(node.Mark(), "it is nested too deep, or is too large with its aliases filled in");
    if (node.IsScalar()) return node.Tag() == "?" ? Tree::bare(text_of(node)) : Tree::string(text_of(node));
    if (node.IsMap()) return read_map(node, depth);
    if (!node.IsSequence()) return {};
    Tree list = Tree::list();
    for (const YAML::Node& item : node) list.children.push_back(read(item, depth + 1));
    return list;
  }

 private:
  std::string text_of(const YAML::Node& node) {
    if (!is_utf8_text(node.Scalar())) throw YAML::Exception(node.Mark(), not_utf8_text);
    size_ += node.Scalar().size();
    return node.Scalar();
  }

  // A map's own members win over merged ones, and an earlier merge over a later one.
  Tree read_map(const YAML::Node& node, std::size_t depth) {
    Tree map = Tree::map();
    Tree merged;
    std::set<std::string> seen;
    for (const auto& entry : node) {
      Tree member = read(entry.second, depth + 1);
      member.key = text_of(entry.first);
      if (!seen.insert(member.key).second)
        throw YAML::Exception(entry.first.Mark(), fmt::format("duplicate key '{}'", member.key));
      (member.key == "<<" ? merged : map.children.emplace_back()) = std::move(member);
    }
    for (const Tree& other : merged.is_list() ? merged.children : std::vector{merged}) {
      for (const Tree& member : other.children) {
        if (seen.insert(member.key).second) map.children.push_back(member);
      }
    }
    return map;
  }

  std::size_t size_ = 0;
};

}  // namespace

Tree Tree::list(const std::vector<std::string>& strings) {
  Tree made{.kind = Kind::list};
  for (const std::string& item : strings) made.children.push_back(string(item));
  return made;
}

bool Tree::flag(bool otherwise) const {
  const std::string word = lowercase(text);
  return word.empty() ? otherwise : word == "true" || word == "yes" || word == "on" || word == "y";
}

std::vector<std::string> Tree::texts() const {
  std::vector<std::string> all{text};
  for (const Tree& item : children) all.push_back(item.text);
  std::erase(all, "");
  return all;
}

const Tree& Tree::operator[](std::string_view member) const {
  static const Tree missing;
  const auto found = std::ranges::find(children, member, &Tree::key);
  return found == children.end() ? missing : *found;
}

Tree& Tree::section(std::string_view member) {
  const auto found = std::ranges::find(children, member, &Tree::key);
  if (found != children.end()) return *found;
  children.push_back({.kind = Kind::map, .key = std::string(member)});
  return children.back();
}

void Tree::set(std::string_view member, Tree value) {
  value.key = member;
  section(member) = std::move(value);
}

void Tree::set_unless_empty(std::string_view member, Tree value) {
  if (!value.text.empty() || !value.children.empty()) set(member, std::move(value));
}

void Tree::erase(std::string_view member) {
  std::erase_if(children, [&](const Tree& child) { return child.key == member; });
}

bool Tree::equals(const Tree& other) const {
  const auto same = [](const Tree& a, const Tree& b) { return a.key == b.key && a.equals(b); };
  return kind == other.kind && text == other.text && std::ranges::equal(children, other.children, same);
}

Tree read_tree(std::string_view yaml, std::string_view name) {
  const bool is_utf16 = yaml.find('\0') != std::string_view::npos;  // the parser decodes it
  try {
    return TreeReader().read(YAML::Load(is_utf16 ? std::string(yaml) : with_plain_lines(yaml)), 0);
  } catch (const YAML::Exception& error) {
    throw config::ConfigError(
        fmt::format("{}:{}: invalid YAML: {}", name, std::max(error.mark.line, 0) + 1, error.msg));
  }
}

}  // namespace warmline::cli::importing
