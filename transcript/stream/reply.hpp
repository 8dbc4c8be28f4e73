#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "transcript/json/outline.hpp"
#include "transcript/stream/token_echo.hpp"

namespace warmline {

// Token counts as the worker reported them. A missing one is unknown, not zero.
struct Usage {
  std::optional<std::size_t> prompt;
  std::optional<std::size_t> cached;
  std::optional<std::size_t> completion;
  std::optional<std::size_t> reasoning;
  std::optional<double> prefill_seconds;
  bool drafted = false;  // the reply was decoded speculatively
  // The engine counts as cached what warmline had it prefill for this very turn. This is the count from before that.
  std::optional<std::size_t> cached_before;
  double seconds_before = 0;  // of that prefill

  // What the turn found in the cache, which is what the client is told.
  [[nodiscard]] std::optional<std::size_t> found() const {
    return cached && cached_before ? std::min(cached, cached_before) : cached;
  }
  // The prompt tokens that were not cached, or 0 if that is unknown.
  [[nodiscard]] std::size_t prefilled() const { return prompt && cached && *prompt > *cached ? *prompt - *cached : 0; }
};

struct ReplyCall {
  std::string id;
  std::string name;
  std::string arguments;
  std::optional<std::size_t> index;  // by which a stream names it
};

// What a worker generated as its first choice, assembled from a chat completion or from its chunks. Text is escaped.
struct Reply {
  std::string content;
  std::string reasoning;
  std::string reasoning_field = "reasoning_content";  // as this worker calls it
  std::vector<ReplyCall> calls;
  std::string finish_reason;
  std::string stop_word;    // the stop sequence that ended it, where the worker tells
  std::size_t context = 0;  // of its worker; 0: unknown
  Usage usage;
  TokenEcho ids;

  // Takes a whole response or the next chunk. True if that held model output.
  bool absorb(json::Value response);
  [[nodiscard]] bool has_text() const { return !content.empty() || !reasoning.empty(); }
  // The model ended its turn by itself.
  [[nodiscard]] bool complete() const { return finish_reason == "stop" || finish_reason == "tool_calls"; }
  // The engine ended the reply, at the length limit or because the model kept repeating itself.
  [[nodiscard]] bool ran_out() const { return finish_reason == "length" || finish_reason == "repetition"; }
  // The reply ended for want of context, so a higher output limit would not help.
  [[nodiscard]] bool filled_context() const {
    return finish_reason == "length" && context != 0 && usage.prompt && usage.completion &&
           *usage.prompt + *usage.completion + 1 >= context;
  }
  // Whether an engine could have parsed this reply from that raw text: all its words and arguments are there.
  [[nodiscard]] bool is_in(std::string_view sampled) const;
  // The assistant message that a perfect client would replay.
  [[nodiscard]] std::string message() const;
};

}  // namespace warmline
