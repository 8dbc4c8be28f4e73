#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "transcript/json/outline.hpp"

namespace warmline {

// llama-server builds its grammar from `tools`, so a model cannot call anything else, and it ignores a `tool_choice`
// that names tools. But its template reads `chat_template_kwargs.tools` in preference.
//
// Gives a chat body that renders the same prompt and can call exactly what the request allows, or nothing if
// `chat_body` does so already. `loaded_tools` is empty, or a JSON array of the tools that the history defines. Apply
// it last, after keying: the prompt is unchanged, so the key must be too.
std::optional<std::string> with_callable_tools(json::Value chat_body, std::string_view loaded_tools);

// The `chat_template_kwargs` under which the template shows the body's present tools, whatever `tools` then becomes.
std::string kwargs_showing_tools(json::Value chat_body);

// For an engine that does not know the `allowed_tools` choice: the JSON array of the tools that it names.
std::string allowed_tools(json::Value chat_body);

}  // namespace warmline
