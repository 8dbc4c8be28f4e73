#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

// A YAML document as a plain value, for the file that is read and for the one that is written.
namespace warmline::cli::importing {

struct Tree {
  // A `bare` scalar had no quotes, so it may be a number or a flag. An `alias` has an anchor's name as its text.
  enum class Kind : std::uint8_t { null, bare, string, list, map, alias };

  Kind kind = Kind::null;
  std::string text;
  std::vector<Tree> children;
  std::string key;                    // in a map
  std::string anchor;                 // only written
  std::vector<std::string> comments;  // only written

  static Tree bare(std::string value) { return {.kind = Kind::bare, .text = std::move(value)}; }
  static Tree string(std::string value) { return {.kind = Kind::string, .text = std::move(value)}; }
  static Tree list(const std::vector<std::string>& strings = {});
  static Tree map() { return {.kind = Kind::map}; }

  [[nodiscard]] bool is_null() const { return kind == Kind::null; }
  [[nodiscard]] bool is_map() const { return kind == Kind::map; }
  [[nodiscard]] bool is_list() const { return kind == Kind::list; }
  [[nodiscard]] bool flag(bool otherwise) const;
  // The texts of a list's items, or that of a lone scalar.
  [[nodiscard]] std::vector<std::string> texts() const;

  // Null if there is no such member, so lookups chain without checks.
  const Tree& operator[](std::string_view member) const;
  // Adds the member, as a map, if it is missing.
  Tree& section(std::string_view member);
  // Replaces the member in its place, or adds it at the end.
  void set(std::string_view member, Tree value);
  void set_unless_empty(std::string_view member, Tree value);
  void erase(std::string_view member);

  // Whether both hold the same data.
  [[nodiscard]] bool equals(const Tree& other) const;
};

// With aliases and merges resolved. Throws config::ConfigError, whose text starts with `name`.
[[nodiscard]] Tree read_tree(std::string_view yaml, std::string_view name);

// `root` is a map. The text has no control characters but line ends.
[[nodiscard]] std::string write_tree(const Tree& root);

}  // namespace warmline::cli::importing
