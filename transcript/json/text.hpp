#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

// Text travels through warmline *escaped*: as it stands between the quotes of a JSON string, in one canonical
// spelling. Only quotes, backslashes and control characters are escaped, in their shortest form. Most clients write
// just that, so their bytes are hashed, joined and forwarded without being decoded.
namespace warmline::json {

// Bytes that are not UTF-8 become U+FFFD, so the result is always valid in a JSON string.
std::string escape(std::string_view text);
std::string unescape(std::string_view escaped);

// A whole JSON string, from plain or from escaped text.
std::string quote(std::string_view text);
std::string quote_escaped(std::string_view escaped);

// True only if `spelling` is canonical already. It may answer false for text that is.
bool surely_canonical(std::string_view spelling);

// True only if `bytes` are the canonical spelling of a whole string. It answers false for any with a numeric escape.
bool is_escaped(std::string_view bytes);

// Throws Error for an invalid escape. A lone surrogate reads as U+FFFD, and its place is added to `lone_surrogates`.
std::string canonical(std::string_view spelling, std::vector<const char*>& lone_surrogates);

// The start of an escaped text, in at most `bytes`, which must be over 12. It splits no character and no escape, and
// ends before a space if one is near.
std::string_view whole_start(std::string_view escaped, std::size_t bytes);

// Whether an escaped text is a whole JSON object.
bool is_escaped_object(std::string_view escaped);

// Removes the first line from an escaped text, and returns that line with its line end.
std::string_view take_line(std::string_view& escaped);

std::string_view trim_front(std::string_view escaped);
std::string_view trim_back(std::string_view escaped);
inline std::string_view trim(std::string_view escaped) { return trim_back(trim_front(escaped)); }

}  // namespace warmline::json
