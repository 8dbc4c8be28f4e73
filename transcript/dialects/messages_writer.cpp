#include "transcript/dialects/messages_writer.hpp"

#include <algorithm>

#include "transcript/dialects/block_writer.hpp"
#include "transcript/dialects/history.hpp"
#include "transcript/json/text.hpp"

namespace warmline {
namespace {

using translation::append_event;
using translation::Block;

// Some clients replay thinking as plain text unless it has a signature. The signature is never checked.
constexpr std::string_view signature = "d2FybWxpbmU=";

std::string_view messages_error_type(int status) {
  switch (status) {
    case 401:
      return "authentication_error";
    case 403:
      return "permission_error";
    case 404:
      return "not_found_error";
    case 413:
      return "request_too_large";
    case 429:
      return "rate_limit_error";
    case 503:
      return "overloaded_error";
    case 504:
      return "timeout_error";
    default:
      return status < 500 ? "invalid_request_error" : "api_error";
  }
}

std::string error_object(const Error& error) {
  const std::string too_long = "prompt is too long";  // the words that clients look for
  std::string message = error.what();
  if (error.fault() == Fault::overflow && !message.starts_with(too_long)) message = too_long + ": " + message;
  json::Object out;
  out.escaped("type", messages_error_type(messages_status(error))).text("message", message);
  // The SDKs' tool runners try a thread first, and on this code go on without one.
  if (error.param() == "thread") out.raw("details", R"({"error_code":"thread_unsupported_request"})");
  return out.str();
}

// Here `input_tokens` leaves out what was read from the cache. The schema demands it and `output_tokens`.
std::string messages_usage(const Usage& usage) {
  const std::size_t prompt = usage.prompt.value_or(0);
  json::Object out;
  out.number("input_tokens", prompt - std::min(prompt, usage.found().value_or(0)));
  if (const auto found = usage.found()) out.number("cache_read_input_tokens", *found);
  out.number("output_tokens", usage.completion.value_or(0));
  if (usage.reasoning) {
    out.raw("output_tokens_details", json::Object().number("thinking_tokens", *usage.reasoning).str());
  }
  return out.str();
}

std::string_view stop_reason(const Reply& reply) {
  if (reply.filled_context()) return context_stop_reason;
  if (reply.ran_out()) return "max_tokens";
  if (reply.finish_reason == "content_filter") return "refusal";
  if (!reply.calls.empty()) return "tool_use";
  return reply.stop_word.empty() ? "end_turn" : "stop_sequence";
}

json::Object ending(const Reply& reply) {
  const std::string_view reason = stop_reason(reply);
  json::Object out;
  out.escaped("stop_reason", reason);
  out.raw("stop_sequence", reason == "stop_sequence" ? json::quote_escaped(reply.stop_word) : "null");
  return out;
}

std::string block_object(const Block& block) {
  json::Object out;
  if (block.kind == Block::Kind::text) {
    out.escaped("type", "text").escaped("text", block.text);
  } else if (block.kind == Block::Kind::reasoning) {
    out.escaped("type", "thinking").escaped("thinking", block.text);
    out.escaped("signature", block.text.empty() ? "" : signature);
  } else {
    out.escaped("type", "tool_use").escaped("id", block.call_id).escaped("name", block.name);
    out.raw("input", json::unescape(arguments_object(block.text)));
  }
  return out.str();
}

json::Object about(const Block& block) { return json::Object().number("index", block.index); }

void append_delta(std::string& out, const Block& block, std::string_view type, std::string_view member,
                  std::string_view text) {
  const std::string delta = json::Object().escaped("type", type).escaped(member, text).str();
  append_event(out, "content_block_delta", about(block).raw("delta", delta));
}

class MessagesWriter final : public translation::BlockWriter {
 public:
  MessagesWriter(const MessagesRequest& request, std::string_view id)
      : BlockWriter(id, request.prefill), model_(request.model) {}

  void begin(const Usage& known, std::string& out) override {
    json::Object start;
    start.raw("stop_reason", "null").raw("stop_sequence", "null");
    append_event(out, "message_start", json::Object().raw("message", message(start, known)));
  }

  void keep_alive(std::string& out) override { append_event(out, "ping", {}); }

  void end(const Reply& reply, std::string& out) override {
    drain(reply, out);
    append_event(out, "message_delta",
                 json::Object().raw("delta", ending(reply).str()).raw("usage", messages_usage(reply.usage)));
    append_event(out, "message_stop", {});
  }

  void fail(const Error& error, std::string& out) override {
    append_event(out, "error", json::Object().raw("error", error_object(error)));
  }

  std::string whole(std::string /*body*/, const Reply& reply) override {
    streaming_ = false;
    std::string no_events;
    drain(reply, no_events);
    return message(ending(reply), reply.usage);
  }

 private:
  [[nodiscard]] std::string message(json::Object out, const Usage& usage) const {
    out.escaped("id", "msg_" + request_id()).escaped("type", "message").escaped("role", "assistant");
    return out.escaped("model", model_).raw("content", content_.str()).raw("usage", messages_usage(usage)).str();
  }

  void opened(const Block& block, std::string& out) override {
    if (streaming_) append_event(out, "content_block_start", about(block).raw("content_block", block_object(block)));
  }

  void grew(const Block& block, std::string_view more, std::string& out) override {
    if (!streaming_) return;
    if (block.kind == Block::Kind::text) return append_delta(out, block, "text_delta", "text", more);
    if (block.kind == Block::Kind::reasoning) return append_delta(out, block, "thinking_delta", "thinking", more);
    append_delta(out, block, "input_json_delta", "partial_json", more);
  }

  void closed(const Block& block, bool /*cut*/, std::string& out) override {
    if (!streaming_) {
      content_.raw(block_object(block));
      return;
    }
    if (block.kind == Block::Kind::reasoning) append_delta(out, block, "signature_delta", "signature", signature);
    append_event(out, "content_block_stop", about(block));
  }

  std::string model_;
  bool streaming_ = true;
  json::Array content_;
};

}  // namespace

std::unique_ptr<ReplyWriter> messages_writer(const MessagesRequest& request, std::string_view request_id) {
  return std::make_unique<MessagesWriter>(request, request_id);
}

std::string messages_error(const Error& error) {
  return json::Object().escaped("type", "error").raw("error", error_object(error)).str();
}

int messages_status(const Error& error) { return error.fault() == Fault::overflow ? 400 : error.status(); }

}  // namespace warmline
