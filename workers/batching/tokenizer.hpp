#pragma once

#include <optional>
#include <span>

#include "workers/batching/engine_table.hpp"
#include "workers/calls/http_client.hpp"
#include "workers/conversation.hpp"
#include "workers/engine.hpp"

namespace warmline::workers::batching {

using Runs = std::vector<std::string_view>;

// An engine's /tokenize. Calls block. They give nothing if it declines or takes too long, and otherwise throw Error.
class Tokenizer {
 public:
  Tokenizer(const Services& services, const HttpClient& http, const EngineTraits& traits, std::string_view model,
            CallOptions options)
      : services_(services), http_(http), traits_(traits), model_(model), options_(std::move(options)) {}

  // Of an escaped text. `as_prompt` adds the tokens that start a prompt.
  [[nodiscard]] std::optional<Tokens> of_text(std::string_view text, bool as_prompt = false) const;
  // The prompt of these messages, with the conversation's tools, and with its options unless `body` has others.
  [[nodiscard]] std::optional<Tokens> of_chat(const Conversation& conversation, const Runs& messages,
                                              bool continues_last = false, json::Value body = {}) const;
  [[nodiscard]] std::optional<Tokens> of_messages(std::string_view messages, std::string_view tools = {}) const;

 private:
  [[nodiscard]] std::optional<Tokens> ask(const std::string& body) const;

  const Services& services_;
  const HttpClient& http_;
  const EngineTraits& traits_;
  std::string_view model_;
  CallOptions options_;
};

}  // namespace warmline::workers::batching
