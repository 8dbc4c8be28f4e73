#include "transcript/paging/line_set.hpp"

#include <algorithm>
#include <array>

#include "transcript/json/text.hpp"
#include "transcript/paging/passages.hpp"

namespace warmline::paging {
namespace {

constexpr std::size_t least_bytes = 12;
constexpr std::array<std::string_view, 4> after_number{"\\t", ":", "|", "→"};

// Empty for a line that is too short to tell from others.
std::string_view essence(std::string_view line) {
  for (line = json::trim(line);;) {
    const std::size_t digits = std::min(line.find_first_not_of("0123456789"), line.size());
    const auto follows = [&](std::string_view mark) { return line.substr(digits).starts_with(mark); };
    const auto mark = std::ranges::find_if(after_number, follows);
    if (digits == 0 || mark == after_number.end()) return line.size() < least_bytes ? std::string_view() : line;
    line = json::trim_front(line.substr(digits + mark->size()));
  }
}

}  // namespace

void LineSet::add(std::string_view text) {
  while (!text.empty()) {
    if (const std::string_view line = essence(json::take_line(text)); !line.empty()) lines_.insert(line);
  }
}

LineSet::Overlap LineSet::overlap(std::string_view text) const {
  Overlap found;
  while (!text.empty()) {
    const std::string_view line = essence(json::take_line(text));
    found.lines += line.empty() ? 0 : 1;
    found.shared += lines_.count(line);
  }
  return found;
}

}  // namespace warmline::paging
