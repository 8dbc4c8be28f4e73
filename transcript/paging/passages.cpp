#include "transcript/paging/passages.hpp"

#include "transcript/json/text.hpp"

namespace warmline::paging {
namespace {

// A passage ends at this size, or at a blank line once it has half of it.
constexpr std::size_t passage_bytes = 256;

}  // namespace

std::size_t count_lines(std::string_view text) {
  std::size_t count = 0;
  for (; !text.empty(); json::take_line(text)) ++count;
  return count;
}

std::vector<std::string_view> split_passages(std::string_view text) {
  std::vector<std::string_view> passages;
  bool open = false;
  while (!text.empty()) {
    const std::string_view line = json::take_line(text);
    if (open && line.size() < passage_bytes) {
      passages.back() = {passages.back().begin(), line.end()};
    } else {
      passages.push_back(line);
    }
    open = passages.back().size() < (json::trim_front(line).empty() ? passage_bytes / 2 : passage_bytes);
  }
  return passages;
}

std::array<Span, 2> end_lines(std::string_view text) {
  const std::size_t first = text.size() - json::trim_front(text).size();
  const std::size_t end = json::trim_back(text).size();
  return {{{0, first + 1}, {end == 0 ? 0 : end - 1, text.size()}}};
}

void append_span(std::vector<Span>& spans, Span span) {
  if (!spans.empty() && spans.back().end == span.begin) {
    spans.back().end = span.end;
  } else {
    spans.push_back(span);
  }
}

}  // namespace warmline::paging
