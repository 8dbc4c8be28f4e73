#pragma once

#include <string>
#include <string_view>
#include <vector>

// Guesses at a pattern for the block in which two plain texts first differ. None is checked here.
namespace warmline::proxy {

// For system text: a labelled value, a tagged block, or a run of lines. The likeliest to fit later changes come first.
std::vector<std::string> volatile_patterns(std::string_view earlier, std::string_view later);

// For other messages, where a change may be the user's: only a tagged block, or a last paragraph that has gone.
std::vector<std::string> reminder_patterns(std::string_view earlier, std::string_view later);

// The lines that only one of the texts has, or 1 if only their order differs.
std::size_t differing_lines(std::string_view earlier, std::string_view later);

}  // namespace warmline::proxy
