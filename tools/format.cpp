#include "tools/format.hpp"

#include <algorithm>
#include <array>

#include <fmt/format.h>

namespace warmline::cli {
namespace {

std::size_t width_of(std::string_view text) {
  return static_cast<std::size_t>(std::ranges::count_if(text, [](unsigned char c) { return (c & 0xc0U) != 0x80U; }));
}

}  // namespace

std::string shown(json::Value string) { return string.escaped().empty() ? "-" : printable(string.text()); }

std::string side_of(json::Value excerpt, std::string_view side) {
  return fmt::format("{}{}{}{}", excerpt["starts_earlier"].is_true() ? "…" : "", excerpt["before"].text(),
                     excerpt[side].text(), excerpt[std::string(side) + "_goes_on"].is_true() ? "…" : "");
}

std::string grouped(json::Value count) { return count.count() ? grouped(*count.count()) : "-"; }

std::string in_bytes(json::Value count) {
  constexpr std::array<std::string_view, 5> units{"B", "KiB", "MiB", "GiB", "TiB"};
  double size = count.number().value_or(0);
  std::size_t unit = 0;
  for (; size >= 1024 && unit + 1 < units.size(); ++unit) size /= 1024;
  return fmt::format("{:.{}f} {}", size, unit == 0 ? 0 : 1, units.at(unit));
}

std::string in_milliseconds(json::Value ms) { return ms.number() ? in_seconds(*ms.number() / 1000) : "-"; }

std::string percent(json::Value part, json::Value whole) {
  const double total = whole.number().value_or(0);
  return total == 0 ? "-" : fmt::format("{:.1f}%", 100 * part.number().value_or(0) / total);
}

void print_table(const std::vector<Row>& rows) {
  std::vector<std::size_t> widths;
  for (const Row& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (std::size_t i = 0; i + 1 < row.size(); ++i) widths[i] = std::max(widths[i], width_of(row[i]));
  }
  for (const Row& row : rows) {
    std::string line;
    for (std::size_t i = 0; i < row.size(); ++i)
      line.append(row[i]).append(i + 1 < row.size() ? widths[i] - width_of(row[i]) + 2 : 0, ' ');
    print_line(line);
  }
}

void print_line(std::string_view line) { fmt::print("{}\n", line); }

}  // namespace warmline::cli
