#pragma once

#include <string>
#include <string_view>

// Files that people type, as their editors save them.
namespace warmline {

// Without a byte order mark, and with LF for each CRLF and CR.
[[nodiscard]] std::string with_plain_lines(std::string_view bytes);

// False for UTF-16 too, which is known by its NULs.
[[nodiscard]] bool is_utf8_text(std::string_view bytes);
inline constexpr const char* not_utf8_text = "it is not UTF-8 text; save it as UTF-8";

}  // namespace warmline
