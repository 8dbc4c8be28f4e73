#pragma once

#include "transcript/worker_body.hpp"
#include "workers/llama/media.hpp"

namespace warmline::workers::llama {

// Names a conversation's tools in the cache's `loosened_tools`.
Key tools_key(const LlamaEngine& engine, const Conversation& conversation);

// One engine's template and tokenizer, applied to one chat. Calls block, and throw Error.
class Renderer {
 public:
  // A `body` replaces the request's own, but for its messages and tools.
  Renderer(const LlamaEngine& engine, const Conversation& conversation, CallOptions options, json::Value body = {});

  [[nodiscard]] const TemplateProfile& chat() const { return engine_.can.chat; }
  [[nodiscard]] const Media& media() const { return media_; }
  // Names what the cache holds for this template after a reply.
  [[nodiscard]] Key start_key(Key reply) const;
  [[nodiscard]] Key text_hash(std::string_view text) const;

  // The messages as this template takes them, or nothing if they are fine as they are.
  [[nodiscard]] std::optional<std::string> folded(const Runs& runs) const;
  // `edits` has further changes to the request.
  [[nodiscard]] std::string render(const Runs& runs, BodyEdits edits = {}) const;
  // The same for messages that end in an input, even if the request continues its last message.
  [[nodiscard]] std::string render_turn(const Runs& runs) const;
  // Tokenizes a whole prompt. Only what follows `known_text` goes to the engine, if the prompt starts with that.
  [[nodiscard]] SharedTokens tokenize(std::string_view text, std::string_view known_text = {},
                                      TokenSpan known_tokens = {}) const;
  // The frame that `rendering` was made in. Null if the template has none that can be found.
  [[nodiscard]] std::shared_ptr<const PromptFrame> frame(std::string_view rendering) const;
  // The last special token of a text that ends where a message's content starts, and where it lies.
  [[nodiscard]] std::optional<splice::SpecialToken> last_special(std::string_view text) const;
  [[nodiscard]] Runs head() const { return history_.runs(0, history_.head_size()); }

 private:
  [[nodiscard]] std::shared_ptr<const PromptFrame> make_frame() const;
  [[nodiscard]] std::string render_body(const std::string& body) const;

  const LlamaEngine& engine_;
  const Services& services_;
  const Request& request_;
  json::Value body_;
  Key template_options_;
  const router::History& history_;
  CallOptions options_;
  Media media_;
  Key tools_key_;
};

}  // namespace warmline::workers::llama
