#pragma once

#include <string>
#include <string_view>

#include "transcript/tokens.hpp"

namespace warmline {

// The token ids that vLLM and SGLang add to a reply when they are asked to.
struct TokenEcho {
  // Takes the ids from a response or from the next event, and returns that text without their members. It works on
  // the text, since most events of a stream are never parsed.
  std::string take_from(std::string_view json);
  [[nodiscard]] std::size_t size_bytes() const { return (prompt.size() + sampled.size()) * sizeof(Token); }

  Tokens prompt;
  Tokens sampled;
};

}  // namespace warmline
