#pragma once

#include "workers/batching/engine.hpp"
#include "workers/splice_guard.hpp"

namespace warmline::workers::batching {

// A prompt's ids, as engines with one template make them.
struct Composed final : Composition {
  [[nodiscard]] std::size_t size_bytes() const override { return ids.size() * sizeof(Token); }

  Tokens ids;
  std::string template_id;
  Key base_reply;        // whose sampled tokens they continue; none: the engine makes the same of the messages
  std::size_t kept = 0;  // how many those are
  Splice splice;
  // If they end in the start of a reply.
  std::string begun_message;     // which has that start, if the engine needs it
  bool replaces_prompt = false;  // the engine would make other ids of the messages
};

// A reply's sampled tokens, after those of its prompt.
struct Sampled {
  Key reply;
  Tokens ids;
  Key base_reply;  // as in Composed
  std::size_t kept = 0;
  Key options;  // the request's template options
};

// Works out the ids of a prompt where they are of use: to continue sampled tokens, to find the prompt in KV events, or
// to fit an output limit. Otherwise the prompt stays as it is. Blocks, and throws Error.
Submission compose(const BatchingEngine& engine, Submission submission, const Cancelled& cancelled);

// The ids that the engine would be served for a conversation.
std::optional<Tokens> served_ids(const BatchingEngine& engine, const Conversation& conversation,
                                 const Cancelled& cancelled);

// The bytes of the ids that the engine makes of these messages. Nothing if it does not tell them.
std::optional<std::string> render_messages(const BatchingEngine& engine, const Conversation& conversation,
                                           json::Value body, std::string_view messages, const Cancelled& cancelled);

// Stores a reply's sampled tokens for the conversation's next turn. Blocks on the disk.
void remember(const BatchingEngine& engine, router::Index::Scope& records, Sampled sampled);

}  // namespace warmline::workers::batching
