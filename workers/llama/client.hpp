#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "transcript/json/document.hpp"
#include "transcript/json/writer.hpp"
#include "transcript/splice.hpp"
#include "transcript/stream/reply.hpp"
#include "transcript/tokens.hpp"
#include "workers/calls/http_client.hpp"
#include "workers/prefill_progress.hpp"
#include "workers/snapshots/moved.hpp"

namespace warmline::workers::llama {

struct SlotRef {
  static constexpr std::size_t any = SIZE_MAX;  // the engine picks one

  std::size_t index = 0;
  std::string_view adapters;  // a `lora` field, or empty
};

struct Prefilled {
  std::size_t cached = 0;
  std::size_t evaluated = 0;
  double seconds = 0;
  std::vector<std::size_t> batch_ends;
};

// llama-server's control calls. They block, and throw Error. Text is escaped. Thread-safe.
class Client {
 public:
  // `child` names the model behind a server in router mode. While that is not loaded, calls fail with Fault::changed.
  explicit Client(HttpClient http, std::string child = {}) : http_(std::move(http)), child_(std::move(child)) {}

  [[nodiscard]] json::Document get(std::string_view path, const CallOptions& options) const;
  [[nodiscard]] json::Document post(std::string_view path, std::string_view body, const CallOptions& options) const;
  // A name for the engine's process, or empty if its media marker is fixed.
  [[nodiscard]] static std::string instance_in(json::Value props);
  // By slot, the id of its latest task. The engine counts this call as work, so it keeps an idle engine awake.
  [[nodiscard]] std::vector<std::optional<std::size_t>> tasks(std::size_t slots, const CallOptions& options) const;

  // The prompt that the template makes of a chat request. If it refuses one, the error has the engine's own words,
  // which may quote the request: they are for the client, and not for the log.
  [[nodiscard]] std::string render(std::string_view chat_body, const CallOptions& options) const;
  // The size of that prompt, its images included. It is refused in the same way. Only current builds have this.
  [[nodiscard]] std::size_t count_chat(std::string_view chat_body, const CallOptions& options) const;
  // `whole` adds what the engine puts before a prompt.
  [[nodiscard]] Tokens tokenize(std::string_view text, bool whole, const CallOptions& options) const;
  // The same for a `prompt` field in JSON, which may mix texts and token ids.
  [[nodiscard]] Tokens tokenize_prompt(std::string_view prompt, bool whole, const CallOptions& options) const;
  // In pieces, since the answer to a long text takes a hundred times its size. Each cut may add a token or two. Once
  // the count is sure to pass `enough`, the rest is estimated.
  [[nodiscard]] std::size_t count_tokens(std::string_view text, std::size_t enough, const CallOptions& options) const;
  static constexpr std::size_t piece_bytes = std::size_t{128} << 10U;
  [[nodiscard]] splice::Seam seam(std::string_view text, const CallOptions& options) const;

  // Leaves exactly `tokens` in the slot.
  Prefilled prefill(SlotRef slot, TokenSpan tokens, const CallOptions& options, const OnPrefill& on_prefill = {}) const;
  // The same, but nothing is reused. Unlike an erase or a restore, this also drops the slot's checkpoints.
  Prefilled prefill_afresh(SlotRef slot, TokenSpan tokens, const CallOptions& options,
                           const OnPrefill& on_prefill = {}) const;
  // How many of `tokens` the engine reuses if it may shift them as it was told at its start.
  [[nodiscard]] std::size_t reuse_by_shifting(SlotRef slot, TokenSpan tokens, const CallOptions& options) const;
  // Prefills what the engine makes of a chat request.
  [[nodiscard]] Prefilled prefill_chat(SlotRef slot, json::Object chat, const CallOptions& options) const;
  // Leaves only scrub_token.
  void scrub(SlotRef slot, const CallOptions& options) const;
  static constexpr Token scrub_token = 0;

  // Both are declined unless the file holds `tokens` tokens.
  Moved save(std::size_t slot, const std::string& file, std::optional<std::size_t> tokens,
             const CallOptions& options) const;
  Moved restore(std::size_t slot, const std::string& file, std::size_t tokens, const CallOptions& options) const;

  // The raw text of a reply to `prompt`, if a slot still has it. The reply must have its count of tokens.
  [[nodiscard]] std::optional<std::string> generated(SlotRef slot, std::string_view prompt, const Reply& reply,
                                                     const CallOptions& options) const;

  static json::Object completion_body(SlotRef slot, std::string_view prompt);  // in JSON
  static json::Object completion_body(SlotRef slot, TokenSpan tokens);

 private:
  [[nodiscard]] json::Document post_chat(std::string_view path, std::string_view body,
                                         const CallOptions& options) const;
  Prefilled evaluate(SlotRef slot, TokenSpan tokens, bool reuses, const CallOptions& options,
                     const OnPrefill& on_prefill) const;

  // A GET if there is no body.
  [[nodiscard]] HttpReply call(std::string_view path, std::string_view body, const CallOptions& options,
                               const OnBytes& on_bytes = {}) const;

  HttpClient http_;
  std::string child_;
};

}  // namespace warmline::workers::llama
