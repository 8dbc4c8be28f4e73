#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "transcript/tokens.hpp"

// The text arithmetic of live continuation. A stock engine renders every chat request through its template, so the
// wanted prompt travels as the content of one user message, the carrier, inside the template's own frame. Renderings
// are taken apart at sentinels that stand in for content. All text is escaped.
namespace warmline::splice {

// Random for each process, so that no client's text holds a sentinel.
std::string_view first_sentinel();
std::string_view second_sentinel();

// What a template puts before and after a lone user message.
struct Frame {
  std::string head;
  std::string tail;

  // From a rendering whose user message was the first sentinel.
  static std::optional<Frame> of(std::string_view rendering);
  // The content that renders as `wanted`, if any does.
  [[nodiscard]] std::optional<std::string_view> carrier(std::string_view wanted) const;
};

// For a template that ends a prompt otherwise after a tool result than after a user message, a second carrier is such
// a result. Given a rendering whose user message was the first sentinel, and whose result was the second, these are the
// two contents that render as `wanted`, if any do.
std::optional<std::pair<std::string_view, std::string_view>> two_carriers(std::string_view rendering,
                                                                          std::string_view wanted);

struct SpecialToken {
  std::size_t offset = 0;
  std::size_t size = 0;
  Token id = 0;
};

// What a template puts between a reply's last text and the next message's first. Some of it closes the reply's calls
// and was sampled; the rest starts with the end-of-turn token, which a slot lacks.
struct Seam {
  std::string text;
  std::vector<SpecialToken> specials;

  // The token that follows `generated`, or nothing if the two do not fit.
  [[nodiscard]] std::optional<SpecialToken> end_of_turn(std::string_view generated) const;
};

// Whether the piece of a single token is a control token's, as in <|im_end|> or [INST].
bool looks_special(std::string_view piece);

// The text after the first occurrence of `sentinel`, and between the first and the second sentinel.
std::optional<std::string_view> after(std::string_view rendering, std::string_view sentinel);
std::optional<std::string_view> between_sentinels(std::string_view rendering);

// One message that stands in for a reply, with `sentinel` as its last text. Ids and names of calls stay, as templates
// repeat them in results.
std::string stand_in_reply(std::string_view reply_messages, std::string_view sentinel);

// The messages that stand in for a history which ends in that reply: a short question, and the reply's stand-in.
std::string stand_in(std::string_view reply_messages, std::string_view question = "Go on.",
                     std::string_view sentinel = first_sentinel());

std::string message(std::string_view role, std::string_view escaped_content);

}  // namespace warmline::splice
