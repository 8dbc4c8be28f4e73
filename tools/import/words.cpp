#include "tools/import/words.hpp"

#include <sstream>
#include <utility>

#include <re2/re2.h>

#include "base/ascii.hpp"
#include "tools/import/macros.hpp"

namespace warmline::cli::importing {
namespace {

constexpr std::size_t widest_command = 100;

std::string without_line_continuations(const std::string& command) {
  std::string out;
  std::istringstream lines(command);
  for (std::string line; std::getline(lines, line); out += '\n') {
    const std::string_view trimmed = trim(line);
    out += trimmed.ends_with('\\') ? std::string(trimmed.substr(0, trimmed.size() - 1)) + " " : line;
  }
  return std::string(trim(out));
}

std::string quoted_word(const std::string& word) {
  static const RE2 plain(R"((?:[\w@%+=:,./-]|\$\{\w+\}|[^\x00-\x7f])+)");
  if (RE2::FullMatch(word, plain)) return word;
  const auto has = [&](std::string_view any) { return word.find_first_of(any) != std::string::npos; };
  if (has("'") && !has("\"\\$`")) return '"' + word + '"';
  return "'" + replaced(word, "'", R"('\'')") + "'";
}

}  // namespace

std::string without_comment_lines(std::string_view command) {
  std::string out;
  std::istringstream lines{std::string(command)};
  for (std::string line; std::getline(lines, line);) {
    if (!trim(line).starts_with('#')) out += line + "\n";
  }
  return out;
}

Words split_command(std::string_view command) {
  const std::string text = without_line_continuations(without_comment_lines(command));
  Words words;
  bool in_word = false;
  char quote = 0;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const char c = text[at];
    if (quote == 0 && (c == ' ' || c == '\t' || c == '\n' || c == '\r')) {
      in_word = false;
      continue;
    }
    if (!std::exchange(in_word, true)) words.emplace_back();
    const bool escapes = c == '\\' && at + 1 < text.size() &&
                         (quote == 0 || (quote == '"' && text.find_first_of("\"\\$`", at + 1) == at + 1));
    if (escapes) {
      words.back() += text[++at];
    } else if (quote == 0 ? c == '"' || c == '\'' : c == quote) {
      quote = quote == 0 ? c : '\0';
    } else {
      words.back() += c;
    }
  }
  return words;
}

std::string joined_words(const Words& words) {
  std::string line;
  for (const std::string& word : words) line.append(line.empty() ? "" : " ").append(quoted_word(word));
  return line;
}

bool is_flag(const std::string& word) {
  static const RE2 flag(R"(--?[a-zA-Z][\w-]*)");
  return RE2::FullMatch(word, flag);
}

std::vector<Words> by_flag(const Words& words) {
  std::vector<Words> entries;
  for (const std::string& word : words) {
    if (entries.empty() || is_flag(word)) entries.emplace_back();
    entries.back().push_back(word);
  }
  return entries;
}

std::string wrapped_command(const Words& words) {
  std::string text;
  std::size_t line_start = 0;
  for (const Words& entry : by_flag(words)) {
    const std::string more = joined_words(entry);
    const std::size_t width = text.size() - line_start;
    const bool breaks = width > widest_command / 4 && width + more.size() > widest_command;
    if (!text.empty()) text += breaks ? '\n' : ' ';
    if (breaks) line_start = text.size();
    text += more;
  }
  return text;
}

}  // namespace warmline::cli::importing
