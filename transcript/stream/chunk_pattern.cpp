#include "transcript/stream/chunk_pattern.hpp"

#include <functional>

#include "transcript/json/text.hpp"

namespace warmline {
namespace {

// The arguments of a part that can only continue the last call.
json::Value more_arguments(json::Value parts, const Reply& reply) {
  const json::Value part = parts.first();
  const bool bare = parts.size() == 1 && part["id"].escaped().empty() && part["function"]["name"].escaped().empty();
  const bool last = !reply.calls.empty() && reply.calls.back().index == part["index"].count();
  return bare && last ? part["function"]["arguments"] : json::Value();
}

}  // namespace

void ChunkPattern::learn(std::string_view event, json::Value chunk, const Reply& reply) {
  target_ = Target::none;
  const json::Value choice = chunk["choices"].first();
  if (chunk["choices"].size() != 1 || choice["index"].count().value_or(0) != 0) return;
  if (choice["finish_reason"] || choice["message"] || choice["logprobs"] || chunk["prompt_progress"]) return;

  const json::Value delta = choice["delta"];
  const json::Value thought = delta[reply.reasoning_field];
  const bool says = !delta["content"].escaped().empty();
  const bool thinks = !thought.escaped().empty();
  const bool calls = !delta["tool_calls"].empty();
  if (static_cast<int>(says) + static_cast<int>(thinks) + static_cast<int>(calls) != 1) return;
  json::Value text = says ? delta["content"] : thought;
  if (calls) text = more_arguments(delta["tool_calls"], reply);

  // The data of an event of several lines is a copy.
  const char* opening = text.raw().data();
  if (text.escaped().empty() || std::less()(opening, event.data()) || std::less()(&event.back(), opening)) return;
  text_at_ = static_cast<std::size_t>(opening - event.data()) + 1;
  around_.assign(event.substr(0, text_at_)).append(event.substr(text_at_ + text.raw().size() - 2));
  target_ = says ? Target::content : Target::reasoning;
  if (calls) target_ = Target::arguments;
}

bool ChunkPattern::absorb(std::string_view event, Reply& reply) const {
  const std::string_view around = around_;
  if (target_ == Target::none || event.size() <= around.size()) return false;
  if (!event.starts_with(around.substr(0, text_at_)) || !event.ends_with(around.substr(text_at_))) return false;
  const std::string_view text = event.substr(text_at_, event.size() - around.size());
  if (!json::is_escaped(text)) return false;
  if (target_ == Target::arguments) {
    reply.calls.back().arguments += text;
  } else {
    (target_ == Target::content ? reply.content : reply.reasoning) += text;
  }
  return true;
}

}  // namespace warmline
