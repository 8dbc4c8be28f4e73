#include "base/readable.hpp"

#include <algorithm>
#include <bit>
#include <ctime>

#include <fmt/format.h>

#include "base/typed_text.hpp"

namespace warmline {
namespace {

// `character` is well-formed UTF-8.
unsigned code_point_of(std::string_view character) {
  unsigned code = static_cast<unsigned char>(character.front());
  if (character.size() > 1) code &= 0x7fU >> character.size();
  for (const char c : character.substr(1)) code = (code << 6U) | (static_cast<unsigned char>(c) & 0x3fU);
  return code;
}

// The last two ranges change the direction in which the rest of a line is shown.
bool is_control_code(unsigned code) {
  return code < 0x20 || (code >= 0x7f && code < 0xa0) || (code >= 0x202a && code <= 0x202e) ||
         (code >= 0x2066 && code <= 0x2069);
}

}  // namespace

std::string printable(std::string_view text, std::string_view kept) {
  std::string out;
  while (!text.empty()) {
    const auto lead = static_cast<unsigned char>(text.front());
    std::string_view character = text.substr(0, static_cast<std::size_t>(std::max(1, std::countl_one(lead))));
    if (lead >= 0x80 && !is_utf8_text(character)) {
      character = character.substr(0, 1);
      out += fmt::format("\\x{:02x}", lead);
    } else if (const unsigned code = code_point_of(character);
               is_control_code(code) && kept.find(character) == std::string_view::npos) {
      out += code == '\n' ? std::string("\\n") : fmt::format("\\u{:04x}", code);
    } else {
      out += character;
    }
    text.remove_prefix(character.size());
  }
  return out;
}

std::string grouped(std::size_t count) {
  std::string digits = std::to_string(count);
  for (std::size_t at = digits.size(); at > 3; at -= 3) digits.insert(at - 3, 1, ',');
  return digits;
}

std::string in_seconds(double seconds) {
  if (seconds < 1) return fmt::format("{:.{}f} ms", std::max(0.0, seconds) * 1000, seconds < 0.01 ? 1 : 0);
  if (seconds < 120) return fmt::format("{:.1f} s", seconds);
  if (seconds < 2 * 3600) return fmt::format("{:.0f} min", seconds / 60);
  return seconds < 48 * 3600 ? fmt::format("{:.0f} h", seconds / 3600) : fmt::format("{:.0f} d", seconds / 86400);
}

std::string local_time_of_day(Seconds unix_time) {
  const auto whole = static_cast<std::time_t>(unix_time.count());
  std::tm local{};
  ::localtime_r(&whole, &local);
  return fmt::format("{:02}:{:02}:{:02}", local.tm_hour, local.tm_min, local.tm_sec);
}

}  // namespace warmline
