#pragma once

#include <cstddef>
#include <string>
#include <string_view>

// ASCII helpers that ignore the locale.
namespace warmline {

[[nodiscard]] std::string_view trim(std::string_view text);
[[nodiscard]] std::string lowercase(std::string_view text);

// Both are false for an empty text. A word has only letters, digits and the characters of `also`.
[[nodiscard]] bool is_digits(std::string_view text);
[[nodiscard]] bool is_word(std::string_view text, std::string_view also);

[[nodiscard]] std::size_t edit_distance(std::string_view from, std::string_view to);

}  // namespace warmline
