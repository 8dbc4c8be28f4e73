// Prompts that come without turns: a completion's, and an editor's request to fill in the middle.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "transcript/json/outline.hpp"
#include "transcript/keys/key.hpp"
#include "transcript/tokens.hpp"

namespace warmline {

// The prompt in a completion's `prompt` field, as a text or as a list of token ids and texts. Missing if the field has
// several prompts, or one with media.
json::Value sole_prompt(json::Value field);

// The tokens of such a prompt, if it is a list of nothing but ids.
std::optional<Tokens> ids_in(json::Value prompt);

// The parts of an infill request in the order in which engines read them. The suffix is left out unless it is asked
// for, since it moves at every keystroke.
std::string infill_text(json::Value request, bool with_suffix);

// Stands in for the tokens of a text that only the engine can make a prompt of. Texts that start alike have sketches
// that do, and no sketch starts like a real prompt.
Tokens sketch_of(std::string_view text, std::size_t max_tokens);

// A key for each whole step of a text, chained from `root`.
inline constexpr std::size_t raw_step_bytes = 256;
std::vector<Key> step_keys(std::string_view text, Key root, const Hasher& hasher);

}  // namespace warmline
