#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/error.hpp"
#include "transcript/json/outline.hpp"
#include "transcript/stream/reply.hpp"

namespace warmline {

// Anthropic's name for a reply that ended with its context full.
inline constexpr std::string_view context_stop_reason = "model_context_window_exceeded";

// What a client wants of a chat.
enum class Purpose : std::uint8_t {
  reply,
  warm_up,  // only that its prompt is cached
  summary,  // of the conversation, to go on from in its place
};

// Writes a worker's chat completion in the caller's dialect. One writer serves one request.
//
// A stream is: begin, any number of chunk and keep_alive, then end or fail. Each appends whole events to `out`.
// Other requests get one call of whole.
class ReplyWriter {
 public:
  ReplyWriter() = default;
  ReplyWriter(const ReplyWriter&) = delete;
  ReplyWriter& operator=(const ReplyWriter&) = delete;
  virtual ~ReplyWriter() = default;

  // Called as the headers go out, which may be long before a worker has answered. `known` is what is known by then.
  virtual void begin(const Usage& known, std::string& out) = 0;
  // `reply` has absorbed `chunk` already. `event` is the chunk as the worker framed it. A chunk that only adds text
  // may be missing.
  virtual void chunk(std::string_view event, json::Value chunk, const Reply& reply, std::string& out) = 0;
  virtual void keep_alive(std::string& out) = 0;
  virtual void end(const Reply& reply, std::string& out) = 0;
  virtual void fail(const Error& error, std::string& out) = 0;

  // The response body, given the worker's.
  virtual std::string whole(std::string body, const Reply& reply) = 0;

  // Whether a streaming client must get this error as an event, even while a status could still be sent.
  [[nodiscard]] virtual bool needs_event(const Error& /*error*/) const { return false; }
};

}  // namespace warmline
