// A warm-up is a chat request that is only to be prefilled. Templates cannot render half a conversation, so it may end
// in stand-ins for the messages that the client has yet to send.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "transcript/json/outline.hpp"
#include "transcript/stream/reply.hpp"
#include "transcript/tokens.hpp"

namespace warmline {

// Marks the chat body, also from a front to a host.
inline constexpr std::string_view warm_up_field = "warmline_warm_up";
inline constexpr std::string_view stand_in_text = "(to come)";

// False for a warm-up of stand-ins alone.
bool has_something_to_warm(json::Value chat_body);

// The same warm-up with another text in its stand-ins. Nothing if it has none.
std::optional<std::string> with_other_stand_ins(json::Value chat_body);

// How many tokens the coming prompt is sure to start with, of those that no stand-in has changed.
std::size_t sure_start(TokenSpan unchanged, TokenSpan delimiters);

// Where the first of two system messages ends, given the tokens up to the first user message. The end of `head` itself
// if that is not plain to see, or if the first is the smaller part.
std::size_t first_system_end(TokenSpan head, TokenSpan delimiters);

// A chat completion without output, or the only chunk of one.
std::string empty_completion(const Usage& usage, bool is_chunk);

}  // namespace warmline
