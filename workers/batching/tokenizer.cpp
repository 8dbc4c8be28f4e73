#include "workers/batching/tokenizer.hpp"

#include "transcript/json/text.hpp"
#include "transcript/json/writer.hpp"
#include "workers/batching/request_fields.hpp"

namespace warmline::workers::batching {
namespace {

// vLLM's chat route hands these options to the template, and its /tokenize does not.
std::string template_arguments(json::Value body) {
  const json::Value given = body["chat_template_kwargs"];
  const json::Value effort = body["reasoning_effort"];
  json::Object arguments = effort ? json::Object(given, {"reasoning_effort"}) : json::Object(given, {});
  arguments.copy("reasoning_effort", effort);
  if (effort && given["enable_thinking"].kind() == json::Kind::missing)
    arguments.flag("enable_thinking", effort.escaped() != "none");
  if (!given["documents"]) arguments.copy("documents", body["documents"]);
  return arguments.str();
}

}  // namespace

std::optional<Tokens> Tokenizer::of_text(std::string_view text, bool as_prompt) const {
  return ask(json::Object().text("model", model_).escaped("prompt", text).flag("add_special_tokens", as_prompt).str());
}

std::optional<Tokens> Tokenizer::of_chat(const Conversation& conversation, const Runs& messages, bool continues_last,
                                         json::Value body) const {
  const Request& request = *conversation.request;
  if (!body) body = request.body;
  BodyEdits edits{.messages = messages, .tools = conversation.history.value().tools()};
  fit_request(edits, request, traits_);
  if (continues_last) edits.continue_last_message();
  edits.set("model", json::quote(model_));
  for (const std::string_view field : {"stream", "stream_options", "prompt", "max_tokens", "max_completion_tokens"})
    edits.remove(field);
  if (traits_.protocol->tokenizes_as_chat) {
    edits.remove("add_generation_prompt");  // its chat route ignores it
  } else {
    edits.set("chat_template_kwargs", template_arguments(body));
  }
  const Rope edited = worker_body(body, edits);
  return ask(services_.with_own_ids(request, edited).value_or(edited.str()));
}

std::optional<Tokens> Tokenizer::of_messages(std::string_view messages, std::string_view tools) const {
  json::Object body;
  body.text("model", model_).raw("messages", "[" + std::string(messages) + "]");
  if (!tools.empty()) body.raw("tools", tools);
  return ask(body.str());
}

std::optional<Tokens> Tokenizer::ask(const std::string& body) const {
  constexpr std::size_t bytes_per_ms = 1000;
  CallOptions options = options_;
  options.timeout += std::chrono::milliseconds(body.size() / bytes_per_ms);
  HttpReply reply;
  try {
    reply = http_.post("/tokenize", body, options);
  } catch (const Error& error) {
    if (error.fault() != Fault::silent) throw;
  }
  if (reply.status != 200) return std::nullopt;
  const json::Document answer(std::move(reply.body));
  Tokens tokens;
  for (const json::Value token : answer["tokens"]) {
    const std::size_t id = token.count().value_or(SIZE_MAX);
    if (id > INT32_MAX) return std::nullopt;
    tokens.push_back(static_cast<Token>(id));
  }
  return answer["tokens"].is_array() ? std::optional(std::move(tokens)) : std::nullopt;
}

}  // namespace warmline::workers::batching
