#include "transcript/dialects/chat_writer.hpp"

#include <algorithm>

#include <fmt/format.h>

#include "transcript/json/document.hpp"
#include "transcript/json/writer.hpp"

namespace warmline {
namespace {

// The choice, with this member null in its delta if that has no value for it.
json::Object with_null(json::Value choice, std::string_view member) {
  json::Object delta(choice["delta"], {member});
  const json::Value own = choice["delta"][member];
  delta.raw(member, own.escaped().empty() ? "null" : own.raw());
  return json::Object(choice, {"delta"}).raw("delta", delta.str());
}

template <typename Edit>
std::string with_choices(json::Value response, Edit edit) {
  json::Array choices;
  for (const json::Value choice : response["choices"]) choices.add(edit(choice));
  return json::Object(response, {"choices"}).raw("choices", choices.str()).str();
}

// The response, with only what its turn found in its own cache counted as cached.
std::string recounted(json::Value response, const Usage& usage) {
  const std::size_t found = usage.found().value_or(0);
  json::Object out(response, {"usage", "timings"});
  if (const json::Value counts = response["usage"]) {
    // Some engines repeat the count of cached tokens under a name of their own.
    constexpr std::string_view member = "prompt_tokens_details";
    json::Object details(counts[member], {"cached_tokens", "cache_write_tokens"});
    json::Object rest(counts, {member, "timings", "prompt_cache_hit_tokens", "prompt_cache_miss_tokens"});
    out.raw("usage", rest.raw(member, details.number("cached_tokens", found).str()).str());
  }
  if (const json::Value timings = response["timings"]) {
    const std::size_t tokens = std::max(usage.prompt.value_or(0), found + 1) - found;
    const double ms = std::max((usage.prefill_seconds.value_or(0) + usage.seconds_before) * 1000, 0.001);
    json::Object all(timings, {"cache_n", "prompt_n", "prompt_ms", "prompt_per_token_ms", "prompt_per_second"});
    all.number("cache_n", found).number("prompt_n", tokens).real("prompt_ms", ms);
    all.real("prompt_per_token_ms", ms / static_cast<double>(tokens));
    out.raw("timings", all.real("prompt_per_second", 1000 * static_cast<double>(tokens) / ms).str());
  }
  return out.str();
}

// The response as the client gets it, or nothing if that is as the worker wrote it.
std::optional<std::string> adapted(json::Value response, const Reply& reply, bool clears_reasoning) {
  std::optional<std::string> text;
  const auto rewrite = [&](auto edit) { text = text ? edit(json::Outline(*text).root()) : edit(response); };
  const bool ends = static_cast<bool>(response["choices"].first()["finish_reason"]);
  if (ends && clears_reasoning && !reply.reasoning.empty()) {
    const auto clear = [&](json::Value choice) { return with_null(choice, reply.reasoning_field); };
    rewrite([&](json::Value whole) { return with_choices(whole, clear); });
  }
  if (ends && reply.filled_context()) {  // no finish_reason stands for that
    const auto explain = [](json::Value choice) {
      return json::Object(choice, {"stop_reason"}).text("stop_reason", context_stop_reason);
    };
    rewrite([&](json::Value whole) { return with_choices(whole, explain); });
  }
  if (reply.usage.found() != reply.usage.cached && (response["usage"] || response["timings"]))
    rewrite([&](json::Value whole) { return recounted(whole, reply.usage); });
  return text;
}

class ChatWriter final : public ReplyWriter {
 public:
  ChatWriter(bool wants_usage, bool clears_reasoning)
      : wants_usage_(wants_usage), clears_reasoning_(clears_reasoning) {}

  void begin(const Usage& /*known*/, std::string& /*out*/) override {}

  void chunk(std::string_view event, json::Value chunk, const Reply& reply, std::string& out) override {
    if (!wants_usage_ && chunk["choices"].empty() && chunk["usage"]) return;
    std::optional<std::string> line = chunk ? adapted(chunk, reply, clears_reasoning_) : std::nullopt;
    if (!line) return static_cast<void>(out += event);
    std::ranges::replace(*line, '\n', ' ');  // a worker's event may span lines
    out.append("data: ").append(*line).append("\n\n");
  }

  void keep_alive(std::string& out) override { out += ": keep-alive\n\n"; }
  void end(const Reply& /*reply*/, std::string& out) override { out += "data: [DONE]\n\n"; }
  void fail(const Error& error, std::string& out) override {
    out.append("data: ").append(openai_error(error)).append("\n\n");
  }
  std::string whole(std::string body, const Reply& reply) override {
    if (!reply.filled_context() && reply.usage.found() == reply.usage.cached) return body;
    return adapted(json::Outline::lenient(body).root(), reply, false).value_or(body);
  }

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

bool has_any(std::string_view message, std::initializer_list<std::string_view> phrases) {
  return std::ranges::any_of(phrases,
                             [&](std::string_view phrase) { return message.find(phrase) != std::string_view::npos; });
}

// llama-server answers these with 500 or 501, though the request is at fault and no worker would do better.
bool is_clients_mistake(std::string_view message) {
  return has_any(message, {"input is not supported",
                           "too large to process",
                           "logits computation",
                           "server does not support",
                           "Failed to parse tool",
                           "Failed to parse messages",
                           "Invalid base64",
                           "Invalid url",
                           "Failed to download image",
                           "Failed to load image",
                           "Jinja Exception",
                           "json.exception.type_error.302",
                           "json.exception.out_of_range.403",
                           "Cannot use both",
                           "Cannot specify",
                           "' is required",
                           "\"prompt\" ",
                           "\"json_schema\": ",
                           "JSON schema conversion failed",
                           "failed to parse grammar",
                           "must be an array of",
                           "must be a non-empty array",
                           "Unsupported param",
                           "Only no echo",
                           "Unknown reasoning format",
                           "n_cmpl cannot be",
                           "requires --jinja"});
}

bool is_overflow(json::Value error, std::string_view message) {
  return error["code"].escaped() == "context_length_exceeded" ||
         has_any(message, {"context length", "max_model_len", "max_completion_tokens is too large",
                           "maximum model length", "exceeds the available context size"});
}

}  // namespace

std::unique_ptr<ReplyWriter> chat_writer(bool wants_usage, std::string_view user_agent) {
  return std::make_unique<ChatWriter>(wants_usage, user_agent.starts_with("OpenAI/JS"));
}

std::string openai_error(const Error& error) {
  const json::Document details(fmt::format("{{{}}}", error.details()));
  json::Object body(details.root(), {});
  body.text("message", error.what()).text("code", error.code());
  if (!details["type"]) body.text("type", error_type(error.status()));
  error.param().empty() ? body.raw("param", "null") : body.text("param", error.param());
  return json::Object().raw("error", body.str()).str();
}

Error overflow_error(std::size_t prompt_tokens, std::size_t context) {
  json::Object details;
  details.text("type", "exceed_context_size_error").number("n_prompt_tokens", prompt_tokens).number("n_ctx", context);
  return context_overflow(fmt::format("prompt is too long: {} tokens > {} maximum", prompt_tokens, context - 1))
      .with_details(details.members());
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
  // A `server_error` would make a client try again.
  const bool is_retyped = status == 500 && is_clients_mistake(message);
  if ((status == 500 || status == 501) && is_clients_mistake(message)) status = 400;
  const Error refused = refusal(status, message, error["param"].text());
  const json::Value type = error["type"];
  return is_retyped || !type.is_string() ? refused : refused.with_details(json::Object().copy("type", type).members());
}

}  // namespace warmline
