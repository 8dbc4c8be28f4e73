#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "transcript/json/outline.hpp"
#include "transcript/json/writer.hpp"
#include "transcript/reply.hpp"
#include "transcript/splice.hpp"
#include "transcript/tokens.hpp"
#include "workers/http_client.hpp"

namespace warmline::workers {

// A reply's body together with its outline.
class JsonReply {
 public:
  explicit JsonReply(std::string body) : body_(std::move(body)), outline_(json::Outline::lenient(body_)) {}
  JsonReply(const JsonReply&) = delete;
  JsonReply& operator=(const JsonReply&) = delete;
  JsonReply(JsonReply&&) = delete;
  JsonReply& operator=(JsonReply&&) = delete;
  ~JsonReply() = default;

  [[nodiscard]] json::Value root() const { return outline_.root(); }
  json::Value operator[](std::string_view member) const { return outline_[member]; }

 private:
  std::string body_;
  json::Outline outline_;
};

struct SlotRef {
  static constexpr std::size_t any = SIZE_MAX;  // the engine picks one

  std::size_t index = 0;
  std::string_view adapters;  // a `lora` field, or empty
};

struct Prefilled {
  std::size_t cached = 0;
  std::size_t evaluated = 0;
};

// A save or a restore.
struct Moved {
  std::uint64_t bytes = 0;
  double waited_s = 0;  // before the engine began, as for another slot's batch; 0 if it does not tell
};

// llama-server's control calls. They block, and throw TransportError or EngineError. Text is escaped. Thread-safe.
class LlamaEngine {
 public:
  explicit LlamaEngine(HttpClient http) : http_(std::move(http)) {}

  [[nodiscard]] JsonReply get(std::string_view path, const CallOptions& options) const;
  [[nodiscard]] JsonReply post(std::string_view path, std::string_view body, const CallOptions& options) const;
  // A name for the engine's process, or empty on builds whose media marker is fixed.
  [[nodiscard]] std::string instance(const CallOptions& options) const;

  // The prompt that the template makes of a chat request.
  [[nodiscard]] std::string render(std::string_view chat_body, const CallOptions& options) const;
  // `whole` adds what the engine puts before a prompt.
  [[nodiscard]] Tokens tokenize(std::string_view text, bool whole, const CallOptions& options) const;
  [[nodiscard]] splice::Seam seam(std::string_view text, const CallOptions& options) const;

  // Leaves exactly `tokens` in the slot.
  Prefilled prefill(SlotRef slot, TokenSpan tokens, const CallOptions& options) const;
  // The same, but nothing is reused. Unlike an erase or a restore, this also drops the slot's checkpoints.
  Prefilled prefill_afresh(SlotRef slot, TokenSpan tokens, const CallOptions& options) const;
  // Prefills what the engine makes of a chat request.
  [[nodiscard]] Prefilled prefill_chat(SlotRef slot, json::Object chat, const CallOptions& options) const;
  // Leaves only scrub_token.
  void scrub(SlotRef slot, const CallOptions& options) const;
  static constexpr Token scrub_token = 0;

  // Both throw EngineError unless the file holds `tokens` tokens.
  Moved save(std::size_t slot, const std::string& file, std::size_t tokens, const CallOptions& options) const;
  Moved restore(std::size_t slot, const std::string& file, std::size_t tokens, const CallOptions& options) const;

  // The raw text of a reply to `prompt`, if a slot still has it. The reply must have its count of tokens.
  [[nodiscard]] std::optional<std::string> generated(SlotRef slot, std::string_view prompt, const Reply& reply,
                                                     const CallOptions& options) const;

  static json::Object completion_body(SlotRef slot, TokenSpan tokens);

 private:
  Prefilled evaluate(SlotRef slot, TokenSpan tokens, bool reuses, const CallOptions& options) const;

  HttpClient http_;
};

}  // namespace warmline::workers
