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

std::string printable(std::string_view text) {
  std::string out;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const auto byte = [&](std::size_t i) { return i < text.size() ? static_cast<unsigned char>(text[i]) : 0U; };
    const bool is_c1 = byte(at) == 0xc2 && byte(at + 1) >= 0x80 && byte(at + 1) < 0xa0;
    if (is_c1) ++at;
    if (text[at] == '\n') {
      out += "\\n";
    } else if (is_c1 || byte(at) < ' ' || byte(at) == 0x7f) {
      out += fmt::format("\\u{:04x}", byte(at));
    } else {
      out += text[at];
    }
  }
  return out;
}

std::string shown(json::Value string) { return string.escaped().empty() ? "-" : printable(string.text()); }

std::string side_of(json::Value excerpt, std::string_view side) {
  return fmt::format("{}{}{}{}", excerpt["starts_earlier"].is_true() ? "…" : "", excerpt["before"].text(),
                     excerpt[side].text(), excerpt[std::string(side) + "_goes_on"].is_true() ? "…" : "");
}

std::string grouped(std::size_t count) {
  std::string digits = std::to_string(count);
  for (std::size_t at = digits.size(); at > 3; at -= 3) digits.insert(at - 3, 1, ',');
  return digits;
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

std::string in_seconds(double seconds) {
  if (seconds < 1) return fmt::format("{:.{}f} ms", std::max(0.0, seconds) * 1000, seconds < 0.01 ? 1 : 0);
  if (seconds < 120) return fmt::format("{:.1f} s", seconds);
  if (seconds < 2 * 3600) return fmt::format("{:.0f} min", seconds / 60);
  return seconds < 48 * 3600 ? fmt::format("{:.0f} h", seconds / 3600) : fmt::format("{:.0f} d", seconds / 86400);
}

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
