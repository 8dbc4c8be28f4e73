#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "base/time.hpp"

// Values as people read them in a terminal.
namespace warmline {

// Control characters and bytes that are not UTF-8 are written as escapes, so that no text can drive the terminal. The
// characters of `kept` stay as they are.
[[nodiscard]] std::string printable(std::string_view text, std::string_view kept = {});
[[nodiscard]] std::string grouped(std::size_t count);  // 12,345
[[nodiscard]] std::string in_seconds(double seconds);
[[nodiscard]] std::string local_time_of_day(Seconds unix_time);  // 14:03:59

}  // namespace warmline
