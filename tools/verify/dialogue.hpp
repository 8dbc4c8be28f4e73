#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tools/verify/engine_api.hpp"

namespace warmline::verify {

// A conversation as its client has it. It works out each turn's prompt the long way round, from renderings of the whole
// history and the tokens that the client was told of, and so with none of the code that splices.
class Dialogue {
 public:
  // `opening` ends with the first question.
  Dialogue(EngineApi& api, Chat opening) : api_(api), chat_(std::move(opening)), opening_(chat_.messages.size()) {}

  [[nodiscard]] const Chat& chat() const { return chat_; }
  [[nodiscard]] const std::vector<Turn>& turns() const { return turns_; }

  // Adds a turn's reply to the chat.
  void hear(Turn turn);
  // Adds a question, or the result of each call if the last reply has any.
  void say(std::string_view text);

  // The same replies and later questions, after as many other opening messages.
  [[nodiscard]] Dialogue reopened(const Chat& opening) const;

  // What the engine should have read for that turn. Nothing if the template shows no place where a call ends.
  [[nodiscard]] std::optional<Prompt> prompt_of(std::size_t turn) const;
  // What the template puts after that reply's sampled tokens, in a chat of so many messages.
  [[nodiscard]] std::optional<Prompt> after_reply(std::size_t turn, std::size_t messages) const;

 private:
  EngineApi& api_;
  Chat chat_;
  std::size_t opening_;
  std::vector<Turn> turns_;
  std::vector<std::size_t> places_;  // of each turn's reply among the messages
};

[[nodiscard]] std::string message(std::string_view role, std::string_view text);

}  // namespace warmline::verify
