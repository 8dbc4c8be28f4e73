#pragma once

#include "workers/llama/renderer.hpp"
#include "workers/splice_guard.hpp"

namespace warmline::workers::llama {

// The prompt that an engine will make of a request, worked out before the request is placed.
struct Composed final : Composition {
  [[nodiscard]] std::size_t size_bytes() const override {
    return text.size() + messages.size() + (prompt.size() * sizeof(Token));
  }

  std::string template_id;
  router::Prompt prompt;
  std::size_t block_end = 0;
  std::string messages;  // to send in place of the history, if it is not empty
  std::optional<Splice> splice;
  bool lacks_room = false;              // it has hidden text, and leaves too little room for a reply
  std::optional<std::size_t> too_long;  // about its number of tokens, if no worker takes so many. It then has none

  std::string text;
  std::shared_ptr<const PromptFrame> frame;
  // The deepest reply whose prompt start is known.
  Key base_reply;
  std::shared_ptr<const PromptStart> base;
  std::size_t expected = 0;  // tokens that are reused if the conversation is continued
  bool drifts = false;       // the prompt does not start as was worked out after the last reply
};

// For a chat or a raw prompt. With a `max_tokens` of 0 nothing is too long. `plainly` rules out a splice.
// Blocks, and throws Error.
Composed compose(const LlamaEngine& engine, const Conversation& conversation, std::size_t max_tokens,
                 const CallOptions& options, bool plainly = false);

// Makes the prompt end in the reply that a client has begun to get, if the engine can go on from that. Blocks, and
// throws Error.
void add_begun_reply(const LlamaEngine& engine, const Conversation& conversation, const Reply& begun,
                     const CallOptions& options, Composed& composed);

// The key of what is known about how this request's client replays.
Key habit_key(const Hasher& hasher, const Conversation& conversation);

}  // namespace warmline::workers::llama
