#include "transcript/stream/reply.hpp"

#include <algorithm>

#include "transcript/json/document.hpp"
#include "transcript/json/text.hpp"
#include "transcript/json/writer.hpp"

namespace warmline {
namespace {

void take(std::optional<std::size_t>& count, json::Value reported) {
  if (const auto value = reported.count()) count = value;
}

void absorb_usage(Usage& usage, json::Value response) {
  if (const json::Value timings = response["timings"]) {
    take(usage.cached, timings["cache_n"]);
    take(usage.completion, timings["predicted_n"]);
    if (const auto fresh = timings["prompt_n"].count(); fresh && usage.cached) usage.prompt = *fresh + *usage.cached;
    if (const auto ms = timings["prompt_ms"].number()) usage.prefill_seconds = *ms / 1000;
    usage.drafted = timings["draft_n"].count() > 0U;
  }
  if (const json::Value counts = response["usage"]) {
    take(usage.prompt, counts["prompt_tokens"]);
    take(usage.completion, counts["completion_tokens"]);
    take(usage.cached, counts["timings"]["cached_prefix_tokens"]);
    if (const auto ms = counts["timings"]["prefill_ms"].number()) usage.prefill_seconds = *ms / 1000;
    take(usage.cached, counts["prompt_tokens_details"]["cached_tokens"]);
    take(usage.reasoning, counts["completion_tokens_details"]["reasoning_tokens"]);
  }
}

// The call that a streamed part continues, if any. Indexes may have gaps, be missing, or be the same for every call.
ReplyCall* continued_call(std::vector<ReplyCall>& calls, json::Value part) {
  const auto index = part["index"].count();
  const auto call =
      std::find_if(calls.rbegin(), calls.rend(), [&](const ReplyCall& c) { return !index || c.index == index; });
  if (call == calls.rend()) return nullptr;
  const std::string_view id = part["id"].escaped();
  const bool opens = !id.empty() && !call->id.empty() && id != call->id && !part["function"]["name"].escaped().empty();
  return opens ? nullptr : &*call;
}

void absorb_call(std::vector<ReplyCall>& calls, json::Value part, bool whole) {
  ReplyCall* continued = whole ? nullptr : continued_call(calls, part);
  ReplyCall& call = continued != nullptr ? *continued : calls.emplace_back(ReplyCall{.index = part["index"].count()});
  if (call.id.empty()) call.id = part["id"].escaped();
  const json::Value function = part["function"];
  if (call.name != function["name"].escaped()) call.name += function["name"].escaped();
  const json::Value arguments = function["arguments"];
  call.arguments += arguments.is_object() ? json::escape(arguments.raw()) : std::string(arguments.escaped());
}

// A model writes a string into its call either as it is, or as JSON.
bool has_values(std::string_view sampled, json::Value value) {
  if (value.is_string()) {
    const std::string_view text = json::trim(value.escaped());
    return sampled.find(text) != std::string_view::npos || sampled.find(json::escape(text)) != std::string_view::npos;
  }
  if (value.number()) return sampled.find(value.raw()) != std::string_view::npos;
  if (value.kind() == json::Kind::boolean) return sampled.find(value.raw().substr(1)) != std::string_view::npos;
  bool all = true;
  for (const json::Value child : value) all = all && has_values(sampled, child);
  return all;
}

}  // namespace

bool Reply::is_in(std::string_view sampled) const {
  const auto has = [&](std::string_view text) { return sampled.find(json::trim(text)) != std::string_view::npos; };
  return has(reasoning) && has(content) && std::ranges::all_of(calls, [&](const ReplyCall& call) {
           const json::Document parsed(json::unescape(call.arguments));
           return has(call.name) && (parsed.root() ? has_values(sampled, parsed.root()) : has(call.arguments));
         });
}

bool Reply::absorb(json::Value response) {
  absorb_usage(usage, response);
  if (const json::Value word = response["__verbose"]["stopping_word"]) stop_word = word.escaped();  // llama-server's
  bool output = false;
  for (const json::Value choice : response["choices"]) {
    const json::Value whole = choice["message"];
    const json::Value delta = whole ? whole : choice["delta"];
    const json::Value thought =
        !delta["reasoning_content"].escaped().empty() ? delta["reasoning_content"] : delta["reasoning"];
    const std::string_view finish = choice["finish_reason"].escaped();
    output = output || !delta["content"].escaped().empty() || !thought.escaped().empty() ||
             !delta["tool_calls"].empty() || !choice["text"].escaped().empty() || !finish.empty();
    if (choice["index"].count().value_or(0) != 0) continue;
    content += delta["content"].escaped();
    reasoning += thought.escaped();
    if (!thought.escaped().empty()) reasoning_field = thought.name();
    for (const json::Value part : delta["tool_calls"]) absorb_call(calls, part, static_cast<bool>(whole));
    if (!finish.empty()) finish_reason = finish;
    for (const json::Value stop : {choice["stop_reason"], choice["matched_stop"]}) {
      if (stop.is_string() && finish_reason == "stop") stop_word = stop.escaped();
    }
  }
  return output;
}

std::string Reply::message() const {
  json::Object out;
  out.escaped("role", "assistant").escaped("content", content);
  if (!reasoning.empty()) out.escaped(reasoning_field, reasoning);
  json::Array list;
  for (const ReplyCall& call : calls) {
    const std::string function = json::Object().escaped("name", call.name).escaped("arguments", call.arguments).str();
    list.add(json::Object().escaped("id", call.id).escaped("type", "function").raw("function", function));
  }
  if (!list.empty()) out.raw("tool_calls", list.str());
  return out.str();
}

}  // namespace warmline
