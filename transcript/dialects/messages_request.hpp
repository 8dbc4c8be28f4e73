#pragma once

#include <optional>
#include <string>
#include <vector>

#include "transcript/json/outline.hpp"
#include "transcript/keys/option_rules.hpp"

namespace warmline {

// An Anthropic Messages request, as a worker and the reply writer need it.
struct MessagesRequest {
  std::string chat_body;
  std::string loaded_tools;                 // for with_callable_tools(); empty if the history loads none
  std::vector<std::string> left_out_tools;  // the types of hosted tools, each once
  std::string model;                        // escaped
  std::string prefill;                      // escaped: the text of a final assistant message, which the reply continues
  std::optional<std::size_t> thinking_budget;  // in tokens; not in the body, since few workers take it
};

// A history that grows or is respelled keeps its earlier chat messages and its tools. `max_tokens` may be absent, as
// it is for count_tokens. Throws Error (400) with the path of a field that cannot be translated.
MessagesRequest translate_messages(json::Value request, const OptionRules& rules = {});

}  // namespace warmline
