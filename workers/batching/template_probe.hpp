#pragma once

#include "workers/batching/token_splice.hpp"
#include "workers/batching/tokenizer.hpp"

namespace warmline::workers::batching {

// What an engine's /tokenize shows of its chat template.
struct ChatTemplate {
  Tokens sample;  // the prompt of one fixed chat
  bool takes_late_system = false;
  bool keeps_calls = true;  // new calls and results leave the history before them rendered as it was
  TokenSplice splice;
};

// Nothing if the engine does not tokenize chats. Blocks, and throws Error.
std::optional<ChatTemplate> probe_template(const Tokenizer& tokenizer);

// Whether the chat route serves the ids that it is sent. An engine may ignore them and say nothing. Blocks, and throws
// Error.
bool probe_prompt_ids(const HttpClient& http, const Protocol& protocol, std::string_view model, TokenSpan ids,
                      const CallOptions& options);

// Whether a stream gives new reasoning as the answer once the prompt holds earlier reasoning. Some of vLLM's parsers
// look for the last marker in the whole prompt. Blocks, and throws Error.
bool probe_misled_parser(const HttpClient& http, const Protocol& protocol, std::string_view model,
                         const Tokenizer& tokenizer, TokenSpan prompt, const CallOptions& options);

// The tags around a model's reasoning, each of which is one token.
struct ReasoningTags {
  std::string_view open;
  std::string_view close;
  Tokens ids;
};
// Nothing if the vocabulary has none of the usual pairs.
std::optional<ReasoningTags> find_reasoning_tags(const Tokenizer& tokenizer);

}  // namespace warmline::workers::batching
