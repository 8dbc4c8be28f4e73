#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "transcript/splice_check.hpp"
#include "transcript/tokens.hpp"

// The token arithmetic of live continuation. A short stand-in takes the place of the history, with a mark in its
// question and one at the end of its reply. What the template puts after that reply is joined to the sampled tokens.
namespace warmline::workers::batching {

inline std::string_view bytes_of(TokenSpan ids) {
  return {static_cast<const char*>(static_cast<const void*>(ids.data())), ids.size_bytes()};
}

// A text that no client can know, and the tokens in its middle, which are the same wherever it stands.
struct Mark {
  std::string text;
  Tokens needle;
  std::size_t lead = 0;   // its tokens before those
  std::size_t trail = 0;  // and after them

  // From the tokens of the text, and of the same without its middle.
  static Mark of(std::string text, TokenSpan with, TokenSpan without);
  // What stands before and after its first occurrence. The token that touches it is left out of the first.
  [[nodiscard]] std::optional<TokenSpan> before(TokenSpan rendering) const;
  [[nodiscard]] std::optional<TokenSpan> after(TokenSpan rendering) const;
};

struct TokenSplice {
  Mark question;
  Mark reply;
  // From the reply's mark to the next message's text. Empty: such a reply cannot be continued.
  Tokens after_answer;
  Tokens after_calls;

  [[nodiscard]] splice::Markers markers() const;

  // From a rendering in which the question's mark follows the reply's.
  [[nodiscard]] Tokens seam_in(TokenSpan rendering) const;
  // Whether a prompt and its sampled reply end in a token with which the template ends such a turn.
  [[nodiscard]] bool ends_turn(TokenSpan sampled, bool has_calls) const;
  // `sampled`, then what follows the stand-in's reply in `rendering`. Nothing unless both start alike and fit together.
  [[nodiscard]] std::optional<Tokens> join(TokenSpan sampled, bool has_calls, TokenSpan rendering) const;
};

}  // namespace warmline::workers::batching
