#include "workers/batching/template_probe.hpp"

#include <algorithm>

#include <fmt/format.h>

#include "base/random_hex.hpp"
#include "transcript/json/text.hpp"
#include "transcript/json/writer.hpp"
#include "transcript/splice.hpp"
#include "transcript/stream/reply.hpp"
#include "transcript/stream/sse.hpp"
#include "workers/batching/request_fields.hpp"

namespace warmline::workers::batching {
namespace {

constexpr std::string_view tools =
    R"([{"type":"function","function":{"name":"look","description":"F.","parameters":)"
    R"({"type":"object","properties":{"a":{"type":"string","description":"A."}},"required":["a"]}}}])";
// Mistral's templates take only ids of nine characters.
constexpr std::string_view call =
    R"({"role":"assistant","tool_calls":[{"id":"call00001","type":"function","function":{"name":"look","arguments":"{}"}}]})";

Mark secret_mark(const Tokenizer& tokenizer, TokenSpan bare) {
  std::string text = fmt::format("a Q{}Z a", random_hex(12));
  const Tokens tokens = tokenizer.of_text(text).value_or(Tokens());
  return Mark::of(std::move(text), tokens, bare);
}

// The reply of one token to these ids. Nothing if the engine is too busy to give it in time.
std::optional<std::string> generate(const HttpClient& http, const Protocol& protocol, std::string_view model,
                                    TokenSpan ids, BodyEdits edits, const CallOptions& options) {
  const json::Document request(R"({"messages":[{"role":"user","content":"Hi."}],"max_tokens":1})");
  edits.set("model", json::quote(model));
  set_prompt_ids(edits, protocol, ids);
  try {
    return http.post("/v1/chat/completions", worker_body(request.root(), edits).str(), options).body;
  } catch (const Error& error) {
    if (error.fault() != Fault::silent) throw;
    return std::nullopt;
  }
}

}  // namespace

std::optional<ChatTemplate> probe_template(const Tokenizer& tokenizer) {
  using splice::message;
  const std::string answer = message("assistant", "Hello.");
  const std::string opening = message("user", "Hello, wörld 12345.") + "," + answer + ",";
  const std::optional<Tokens> sample = tokenizer.of_messages(opening + message("user", "Go on."));
  const std::optional<Tokens> bare = sample ? tokenizer.of_text("a a") : std::nullopt;
  if (!sample || !bare) return std::nullopt;

  ChatTemplate found{.sample = *sample, .splice = {secret_mark(tokenizer, *bare), secret_mark(tokenizer, *bare)}};
  TokenSplice& joint = found.splice;
  const std::string& mark = joint.question.text;
  const auto render = [&](const std::string& messages, std::string_view with_tools = {}) {
    return tokenizer.of_messages(messages, with_tools).value_or(Tokens());
  };
  const std::string system = message("system", "Be brief.") + ",";
  found.takes_late_system =
      joint.question.after(render(system + opening + message("system", mark) + "," + message("user", "Go on.")))
          .has_value();

  const std::string answered = splice::stand_in(answer, "Go on.", joint.reply.text) + "," + message("user", mark);
  const Tokens seam = joint.seam_in(render(answered));
  // A template that moves the system text or the tools to the last question would repeat them on every turn.
  for (const Tokens& other : {render(system + answered), render(answered, tools)}) {
    if (!other.empty() && joint.seam_in(other) != seam) return found;
  }
  const auto keeps_history = [&](std::string_view with_tools) {
    const auto as_bytes = [&](std::string_view messages) {
      const std::optional<Tokens> ids = tokenizer.of_messages(messages, with_tools);
      return ids ? std::optional(std::string(bytes_of(*ids))) : std::nullopt;
    };
    return splice::keeps_sample_history(as_bytes, joint.markers(), "", !with_tools.empty());
  };
  joint.after_answer = seam;
  if (!seam.empty() && !keeps_history({})) joint.after_answer.clear();
  if (joint.after_answer.empty()) return found;
  found.keeps_calls = keeps_history(tools);
  const std::string result =
      json::Object().text("role", "tool").text("tool_call_id", "call00001").text("content", mark).str();
  joint.after_calls = joint.seam_in(render(splice::stand_in(call, "Go on.", joint.reply.text) + "," + result, tools));
  return found;
}

bool probe_prompt_ids(const HttpClient& http, const Protocol& protocol, std::string_view model, TokenSpan ids,
                      const CallOptions& options) {
  BodyEdits edits;
  for (const std::string_view flag : protocol.echo_flags) edits.set(flag, "true");
  const std::optional<std::string> reply = generate(http, protocol, model, ids, std::move(edits), options);
  if (!reply) return true;  // each reply is checked too
  TokenEcho echo;
  echo.take_from(*reply);
  return std::ranges::equal(echo.prompt, ids);
}

std::optional<ReasoningTags> find_reasoning_tags(const Tokenizer& tokenizer) {
  for (ReasoningTags tags :
       {ReasoningTags{"<think>", "</think>"}, ReasoningTags{"[THINK]", "[/THINK]"},
        ReasoningTags{"<seed:think>", "</seed:think>"}, ReasoningTags{"<mm:think>", "</mm:think>"}}) {
    tags.ids = tokenizer.of_text(fmt::format("{}{}", tags.open, tags.close)).value_or(Tokens());
    if (tags.ids.size() == 2) return tags;
  }
  return std::nullopt;
}

bool probe_misled_parser(const HttpClient& http, const Protocol& protocol, std::string_view model,
                         const Tokenizer& tokenizer, TokenSpan prompt, const CallOptions& options) {
  const std::optional<ReasoningTags> tags = find_reasoning_tags(tokenizer);
  if (!tags) return false;
  Tokens marked = tags->ids;
  BodyEdits edits;
  edits.set("stream", "true");
  edits.set("temperature", "0");
  edits.set("skip_special_tokens", "false");
  edits.set("logit_bias", fmt::format(R"({{"{}":100}})", marked.front()));
  const auto answers_with_marker = [&](TokenSpan ids) {
    EventReader events;
    events.feed(generate(http, protocol, model, ids, edits, options).value_or(""));
    Reply reply;
    while (const std::optional<Event> event = events.next()) reply.absorb(json::Outline::lenient(event->data).root());
    return !reply.content.empty();
  };
  marked.insert(marked.end(), prompt.begin(), prompt.end());
  return answers_with_marker(marked) && !answers_with_marker(prompt);
}

}  // namespace warmline::workers::batching
