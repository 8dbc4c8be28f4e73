#include "transcript/dialects/chat_writer.hpp"

#include <algorithm>
#include <array>

#include <fmt/format.h>

#include "transcript/json/writer.hpp"

namespace warmline {
namespace {

// The chunk, with this member null in each delta that has no value for it.
std::string with_null(json::Value chunk, std::string_view member) {
  json::Array choices;
  for (const json::Value choice : chunk["choices"]) {
    json::Object delta(choice["delta"], {member});
    const json::Value own = choice["delta"][member];
    delta.raw(member, own.escaped().empty() ? "null" : own.raw());
    choices.add(json::Object(choice, {"delta"}).raw("delta", delta.str()));
  }
  std::string line = json::Object(chunk, {"choices"}).raw("choices", choices.str()).str();
  std::ranges::replace(line, '\n', ' ');  // a worker's event may span lines
  return line;
}

class ChatWriter final : public ReplyWriter {
 public:
  ChatWriter(bool wants_usage, bool clears_reasoning)
      : wants_usage_(wants_usage), clears_reasoning_(clears_reasoning) {}

  void begin(std::string& /*out*/) override {}

  void chunk(std::string_view event, json::Value chunk, const Reply& reply, std::string& out) override {
    if (clears_reasoning_ && !reply.reasoning.empty() && chunk["choices"].first()["finish_reason"]) {
      out.append("data: ").append(with_null(chunk, reply.reasoning_field)).append("\n\n");
    } else if (wants_usage_ || !chunk["choices"].empty() || !chunk["usage"]) {
      out += event;
    }
  }

  void keep_alive(std::string& out) override { out += ": keep-alive\n\n"; }
  void end(const Reply& /*reply*/, std::string& out) override { out += "data: [DONE]\n\n"; }
  void fail(const Error& error, std::string& out) override {
    out.append("data: ").append(openai_error(error)).append("\n\n");
  }
  std::string whole(std::string body, const Reply& /*reply*/) override { return body; }

 private:
  bool wants_usage_;
  bool clears_reasoning_;
};

const char* error_type(int status) {
  if (status == 401) return "authentication_error";
  if (status == 429) return "rate_limit_error";
  return status < 500 ? "invalid_request_error" : "server_error";
}

Error refusal(int status, const std::string& message, std::string param = {}) {
  Fault fault = status >= 500 && status != 501 ? Fault::erred : Fault::declined;
  if (status == 429 || status == 503) fault = Fault::busy;
  return {fault, status, "worker_error", message, std::move(param)};
}

bool is_overflow(json::Value error, std::string_view message) {
  constexpr std::array<std::string_view, 5> phrases{"context length", "max_model_len",
                                                    "max_completion_tokens is too large", "maximum model length",
                                                    "exceeds the available context size"};
  return error["code"].escaped() == "context_length_exceeded" ||
         std::ranges::any_of(phrases,
                             [&](std::string_view phrase) { return message.find(phrase) != std::string_view::npos; });
}

}  // namespace

std::unique_ptr<ReplyWriter> chat_writer(bool wants_usage, std::string_view user_agent) {
  return std::make_unique<ChatWriter>(wants_usage, user_agent.starts_with("OpenAI/JS"));
}

std::string openai_error(const Error& error) {
  json::Object body;
  body.text("message", error.what()).text("type", error_type(error.status())).text("code", error.code());
  error.param().empty() ? body.raw("param", "null") : body.text("param", error.param());
  return json::Object().raw("error", body.str()).str();
}

Error overflow_error(std::size_t prompt_tokens, std::size_t context) {
  return context_overflow(fmt::format("prompt is too long: {} tokens > {} maximum", prompt_tokens, context - 1));
}

Error worker_error(int status, std::string_view body) {
  // The client's own key was good, and the worker's words may quote warmline's.
  if (status == 401) return refusal(502, "the worker refused its api_key");
  constexpr std::size_t max_quoted = 500;
  const json::Outline outline = json::Outline::lenient(body);
  const json::Value error = outline["error"].is_object() ? outline["error"] : outline.root();
  std::string message = (error["message"] ? error["message"]
                         : error["error"] ? error["error"]
                                          : error["detail"])
                            .text();
  if (message.empty()) message = fmt::format("the worker answered {}: {}", status, body.substr(0, max_quoted));
  if (const auto code = error["code"].count(); status == 200) {
    const int by_type = error["type"].escaped() == "invalid_request_error" ? 400 : 502;
    status = code >= 400U && code < 600U ? static_cast<int>(*code) : by_type;
  }
  if (status < 400) return refusal(502, message);

  const auto prompt_tokens = error["n_prompt_tokens"].count();
  const auto context = error["n_ctx"].count();
  if (prompt_tokens && context > 0U) return overflow_error(*prompt_tokens, *context);
  if (status == 400 && is_overflow(error, message)) return context_overflow("prompt is too long: " + message);
  return refusal(status, message, error["param"].text());
}

std::string whole_completion(json::Value last_chunk, const Reply& reply) {
  json::Object choice;
  choice.number("index", 0).raw("message", reply.message()).escaped("finish_reason", reply.finish_reason);
  json::Object body(last_chunk, {"choices", "object"});
  return body.text("object", "chat.completion").raw("choices", json::Array().add(choice).str()).str();
}

}  // namespace warmline
