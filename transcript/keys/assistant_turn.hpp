#pragma once

#include <string_view>
#include <vector>

#include "transcript/transcript.hpp"

namespace warmline {

// What one reply said, however a client laid it out over fields, parts and messages. It holds views of those messages.
struct AssistantTurn {
  std::string_view reasoning;  // escaped and trimmed, like the texts
  std::vector<std::string_view> texts;
  std::vector<json::Value> others;  // parts that are not text
  std::vector<json::Value> calls;

  void add(const Message& message);
  void clear();
  // Whether `next` is the rest of this turn, which a client has split, and not a turn of its own.
  [[nodiscard]] bool is_continued_by(const Message& next) const;
};

// The turn that a list of assistant messages, or a single one, makes.
AssistantTurn read_assistant_turn(json::Value messages);

// Whether `replayed` says what `sampled` said, allowing for reasoning that was put before the text without tags.
bool same_words(const AssistantTurn& replayed, const AssistantTurn& sampled);

bool same_call_ids(const AssistantTurn& a, const AssistantTurn& b);

}  // namespace warmline
