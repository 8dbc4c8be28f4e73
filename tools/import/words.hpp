#pragma once

#include <string>
#include <string_view>
#include <vector>

// Command lines, as llama-swap reads them and as warmline's config does.
namespace warmline::cli::importing {

using Words = std::vector<std::string>;

[[nodiscard]] std::string without_comment_lines(std::string_view command);

// As llama-swap splits: there is no shell, so only quotes and backslashes have a meaning, and a quote may stay open.
[[nodiscard]] Words split_command(std::string_view command);

// Quotes the words that a shell, or warmline's config, would take apart.
[[nodiscard]] std::string joined_words(const Words& words);

// A flag and the words that follow it, for each flag. Words before the first flag make an entry too.
[[nodiscard]] std::vector<Words> by_flag(const Words& words);
[[nodiscard]] bool is_flag(const std::string& word);

// On as many lines as it needs, broken before flags.
[[nodiscard]] std::string wrapped_command(const Words& words);

}  // namespace warmline::cli::importing
