// The chat request that asks a model to summarize its conversation, and what is changed in it if that fails.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "transcript/json/outline.hpp"
#include "transcript/stream/reply.hpp"

namespace warmline {

// Escaped. It ends the last user message.
inline constexpr std::string_view summary_question =
    "The context is nearly full, so this conversation will be replaced by a summary. Write that summary now, for an "
    "assistant who has to go on with the work and will see nothing else of it. Give the user's goals and constraints, "
    "what has been done and learned, the exact names, paths and values that still matter, and the next steps. Do not "
    "call a tool. Reply with the summary alone.";

// The request with less of its history, or nothing if no more can go. The messages after the last reply are cut first,
// since the cache holds those before it.
std::optional<std::string> shorter_summary_request(json::Value chat_body);

// Nothing if `reply` will do as a summary, or if no other request promises a better one.
std::optional<std::string> better_summary_request(json::Value chat_body, const Reply& reply);

// Escaped, and empty if the reply has no words.
std::string_view summary_of(const Reply& reply);

}  // namespace warmline
