#include <algorithm>
#include <optional>
#include <sstream>
#include <utility>

#include <fmt/format.h>
#include <re2/re2.h>

#include "tools/format.hpp"
#include "tools/import/tree.hpp"
#include "transcript/json/text.hpp"

// yaml-cpp's emitter cannot put a comment above a list's item, nor choose a style by what reads best.
namespace warmline::cli::importing {
namespace {

constexpr std::size_t widest_line = 110;

// Control characters, and the spaces and line ends that only Unicode has.
constexpr std::string_view unseen = R"(\x00-\x09\x0b-\x1f\x7f-\x{a0}\x{2028}\x{2029}\x{feff})";

bool has_unseen(const std::string& text) {
  static const RE2 pattern(fmt::format("[{}]", unseen));
  return RE2::PartialMatch(text, pattern);
}

bool needs_no_quotes(const Tree& scalar, bool in_brackets) {
  static const RE2 shape(R"((-*[\w/.$]|~/|-[^\s-])([^\n]*[^\s:])?)");
  static const RE2 syntax(R"(: | #|^---|^\.\.\.)");
  static const RE2 bracket_syntax(R"([][{},:?]|^-)");
  static const RE2 number(R"(-?[\d.]+([eE][-+]?\d+)?)");
  static const RE2 typed(R"((?i)true|false|yes|no|on|off|y|n|null|[-+]?[\d._:]+(e[-+]?\d+)?|0x[\da-f]+)");
  const std::string& text = scalar.text;
  if (scalar.kind == Tree::Kind::bare && RE2::FullMatch(text, number)) return true;
  if (scalar.kind == Tree::Kind::string && RE2::FullMatch(text, typed)) return false;
  return RE2::FullMatch(text, shape) && !RE2::PartialMatch(text, syntax) && !has_unseen(text) &&
         !(in_brackets && RE2::PartialMatch(text, bracket_syntax));
}

std::string scalar_text(const Tree& scalar, bool in_brackets) {
  if (scalar.is_null()) return "null";
  if (scalar.kind == Tree::Kind::alias) return "*" + scalar.text;
  const std::string& text = scalar.text;
  if (needs_no_quotes(scalar, in_brackets)) return text;
  if (text.find_first_of("\"\\") != std::string::npos && text.find_first_of("'\n") == std::string::npos &&
      !has_unseen(text))
    return "'" + text + "'";
  return printable(json::quote(text));
}

std::string key_text(const Tree& member, bool in_brackets) {
  return scalar_text(Tree::string(member.key), in_brackets) + ":";
}

// The value in brackets, unless it has comments, or something that means more outside of them.
std::optional<std::string> in_one_line(const Tree& value) {
  if (!value.is_map() && !value.is_list()) {
    const bool loses = needs_no_quotes(value, false) && !needs_no_quotes(value, true) &&
                       (value.kind == Tree::Kind::bare || value.text.starts_with('-'));
    return loses || value.text.find('\n') != std::string::npos ? std::nullopt : std::optional(scalar_text(value, true));
  }
  std::string line;
  for (const Tree& child : value.children) {
    const std::optional<std::string> text = in_one_line(child);
    if (!text || !child.comments.empty() || child.kind == Tree::Kind::alias) return std::nullopt;
    line.append(line.empty() ? "" : ", ").append(value.is_map() ? key_text(child, true) + " " : "").append(*text);
  }
  return value.is_map() ? "{" + line + "}" : "[" + line + "]";
}

// For several lines, and for text that would need escapes inside either kind of quotes.
bool suits_block(const Tree& scalar) {
  const std::string& text = scalar.text;
  const auto has = [&](char c) { return text.find(c) != std::string::npos; };
  return (has('\n') || (has('"') && has('\''))) && !needs_no_quotes(scalar, false) && !has_unseen(text) &&
         text.front() > ' ' && text.back() != '\n' && text.find(" \n") == std::string::npos;
}

class TreeWriter {
 public:
  std::string write(const Tree& root) {
    write_comments(root, 0);
    for (const Tree& member : root.children) {
      if (!out_.empty()) out_ += '\n';
      write_child(member, key_text(member, false), 0);
    }
    return std::move(out_);
  }

 private:
  void write_comments(const Tree& value, std::size_t indent) {
    for (const std::string& comment : value.comments) {
      std::string line;
      std::istringstream words(comment);
      const auto end_line = [&] { out_.append(indent, ' ').append("#").append(std::exchange(line, {})).append("\n"); };
      for (std::string word; words >> word; line += " " + printable(word)) {
        if (!line.empty() && indent + line.size() + word.size() > widest_line) end_line();
      }
      end_line();
    }
  }

  // `lead` is its key with the colon, or a dash.
  void write_child(const Tree& value, const std::string& lead, std::size_t indent) {
    write_comments(value, indent);
    out_.append(out_.ends_with("- ") ? 0 : indent, ' ').append(lead);
    if (!value.anchor.empty()) out_ += " &" + value.anchor;
    if (!value.is_map() && !value.is_list()) return write_scalar(value, indent + 2);
    const bool is_model = indent == 2 && lead == "-" && value.is_map();
    const std::optional<std::string> line = in_one_line(value);
    const bool fits = line && indent + lead.size() + line->size() < widest_line && indent > 0 && !is_model;
    if (line && (fits || value.children.empty())) {
      out_ += " " + *line + "\n";
      return;
    }
    out_ += lead == "-" && value.is_map() && value.children.front().comments.empty() ? " " : "\n";
    for (const Tree& child : value.children) {
      if (indent == 0 && value.is_list() && child.is_map() && &child != &value.children.front()) out_ += '\n';
      write_child(child, value.is_map() ? key_text(child, false) : "-", indent + 2);
    }
  }

  void write_scalar(const Tree& value, std::size_t indent) {
    if (!suits_block(value)) {
      out_ += " " + scalar_text(value, false) + "\n";
      return;
    }
    out_ += " |-\n";
    std::istringstream lines(value.text);
    for (std::string line; std::getline(lines, line);) out_.append(line.empty() ? 0 : indent, ' ').append(line) += '\n';
  }

  std::string out_;
};

}  // namespace

std::string write_tree(const Tree& root) { return TreeWriter().write(root); }

}  // namespace warmline::cli::importing
