#include "tools/verify/engine_api.hpp"

#include <algorithm>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/clock.hpp"
#include "base/random_hex.hpp"
#include "tools/verify/script.hpp"
#include "transcript/json/text.hpp"

namespace warmline::verify {
namespace {

constexpr std::string_view chat_path = "/v1/chat/completions";
constexpr std::string_view completion_path = "/v1/completions";
constexpr std::size_t likeliest_tokens = 20;  // the most that vLLM gives by default
constexpr std::size_t compared_tokens = 32;

Prompt bytes_in(std::string_view text) { return {text.begin(), text.end()}; }

std::string text_in(const Prompt& bytes) {
  std::string text;
  for (const Token byte : bytes) text += static_cast<char>(byte);
  return text;
}

}  // namespace

EngineApi::EngineApi(PrivateServer& server, std::string model, const Worker& worker, std::string options)
    : server_(server),
      model_(std::move(model)),
      engine_(worker.engine),
      takes_text_(worker.engine == "llama"),
      options_(std::move(options)) {}

json::Object EngineApi::body_of(const Chat& chat) const {
  json::Object body(options_.root(), {});
  body.text("model", model_).raw("messages", fmt::format("[{}]", fmt::join(chat.messages, ",")));
  if (chat.has_tools) body.raw("tools", tool_list);
  return body;
}

json::Object EngineApi::with_logprobs(json::Object body, Cache cache) const {
  body.number("temperature", 0);
  if (takes_text_) body.flag("verbose", true).flag("cache_prompt", cache == Cache::used);
  if (engine_ == "vllm") body.flag("return_tokens_as_token_ids", true);
  return body;
}

Answer EngineApi::ask(std::string_view path, const json::Object& body) {
  server_.await_rest();
  const Stopwatch watch;
  const std::string response = server_.post(path, body.str());
  const double seconds = watch.seconds();
  Answer answer = read_answer(response);
  answer.seconds = seconds;
  return answer;
}

Answer EngineApi::first_token(const Chat& chat) { return ask(chat_path, body_of(chat).number("max_tokens", 1)); }

Turn EngineApi::chat(const Chat& chat, std::size_t max_tokens, Cache cache) {
  json::Object body = with_logprobs(body_of(chat), cache);
  body.number("max_tokens", max_tokens).flag("logprobs", true).number("top_logprobs", likeliest_tokens);
  // Only a reply that has ended is continued.
  if (takes_text_) body.number("thinking_budget_tokens", max_tokens / 3);
  Answer answer = ask(chat_path, body);
  const json::Document log(server_.last_entry());
  return {std::move(answer), log["cache"].text(), log["miss"].text(), log["spliced"].is_true()};
}

Answer EngineApi::complete(const Prompt& prompt, Cache cache) {
  json::Object body = with_logprobs({}, cache);
  body.text("model", model_).number("max_tokens", compared_tokens).number("logprobs", likeliest_tokens);
  body.raw("prompt", takes_text_ ? json::quote(text_in(prompt)) : fmt::format("[{}]", fmt::join(prompt, ",")));
  if (cache == Cache::bypassed) {
    server_.forget();  // or the slot's last prompt would be saved
    if (!takes_text_) body.text("cache_salt", random_hex(16));
  }
  Answer answer = ask(completion_path, body);
  if (cache == Cache::bypassed && answer.reply.usage.cached > 0U)
    throw std::runtime_error("the engine used its cache for a prompt that it was to prefill afresh");
  return answer;
}

// The engine spreads a list of prompts over its slots.
void EngineApi::overwrite_slots(std::size_t slots) {
  json::Array prompts;
  for (std::size_t slot = 0; slot < slots; ++slot) prompts.raw(json::quote(fmt::format("{}. {}", slot, question(0))));
  std::ignore =
      ask(completion_path, json::Object().text("model", model_).raw("prompt", prompts.str()).number("max_tokens", 2));
}

Prompt EngineApi::tokenize(const json::Object& body) {
  const json::Document answer(server_.post("/tokenize", body.str()));
  Prompt ids;
  for (const json::Value id : answer["tokens"]) ids.push_back(static_cast<Token>(id.count().value_or(0)));
  return ids;
}

Prompt EngineApi::render(const Chat& chat) {
  if (!takes_text_) return tokenize(body_of(chat));
  return bytes_in(json::Document(server_.post("/apply-template", body_of(chat).str()))["prompt"].text());
}

Prompt EngineApi::prompt_of(std::span<const Position> positions) {
  std::string text;
  Prompt ids;
  for (const Position& position : positions) {
    text += position.text;
    if (position.id) ids.push_back(*position.id);
  }
  if (takes_text_) return bytes_in(text);
  if (ids.size() == positions.size()) return ids;
  return tokenize(json::Object().text("model", model_).text("prompt", text).flag("add_special_tokens", false));
}

Prompt EngineApi::sampled(const Answer& answer) {
  const std::span all(answer.positions);
  return prompt_of(answer.reply.complete() && !all.empty() ? all.first(all.size() - 1) : all);
}

Prompt EngineApi::end_of_turn(const Answer& answer) {
  if (!answer.reply.complete() || answer.positions.empty()) return {};
  if (!takes_text_) return prompt_of(std::span(answer.positions).last(1));
  // llama-server gives such a token no text in a reply.
  json::Object body;
  body.text("model", model_).raw("tokens", fmt::format("[{}]", answer.positions.back().id.value_or(0)));
  return bytes_in(json::Document(server_.post("/detokenize", body.str()))["content"].text());
}

}  // namespace warmline::verify
