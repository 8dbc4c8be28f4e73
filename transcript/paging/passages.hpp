#pragma once

#include <array>
#include <cstddef>
#include <string_view>
#include <vector>

// Paging serves a shortened view of long new content; docs/paging.md gives the rules. All text here is escaped.
namespace warmline::paging {

// Whole lines of a text, as byte offsets.
struct Span {
  std::size_t begin = 0;
  std::size_t end = 0;

  [[nodiscard]] std::size_t size() const { return end - begin; }
  [[nodiscard]] std::string_view of(std::string_view text) const { return text.substr(begin, size()); }
  bool operator==(const Span&) const = default;
};

std::size_t count_lines(std::string_view text);

// The groups of lines that are scored, kept and recalled as one. Joined, they are `text`.
std::vector<std::string_view> split_passages(std::string_view text);

// Spans that touch the first and the last line with words in it, and all the white space beyond them.
std::array<Span, 2> end_lines(std::string_view text);

inline Span span_in(std::string_view text, std::string_view part) {
  const auto begin = static_cast<std::size_t>(part.data() - text.data());
  return {begin, begin + part.size()};
}

// Adds a span that follows the others, and joins it to the last if they touch.
void append_span(std::vector<Span>& spans, Span span);

}  // namespace warmline::paging
