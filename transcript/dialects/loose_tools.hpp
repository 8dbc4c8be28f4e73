#pragma once

#include <optional>
#include <string>

#include "transcript/json/outline.hpp"

namespace warmline {

// llama-server refuses a request if its grammar cannot take one tool's schema, be that ever so valid. This gives a chat
// body that renders the same prompt, but whose grammar knows only types, members and choices. Nothing if it has no
// more than that already. Like with_callable_tools(), it is applied after keying.
std::optional<std::string> with_loose_tools(json::Value chat_body);

}  // namespace warmline
