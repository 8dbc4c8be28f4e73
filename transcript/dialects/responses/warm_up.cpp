#include "transcript/dialects/responses/warm_up.hpp"

#include <algorithm>

#include "transcript/json/writer.hpp"

namespace warmline {
namespace {

// The most tokens between the texts of two messages.
constexpr std::size_t longest_heading = 32;

bool is_stand_in(json::Value message) { return message["content"].escaped() == stand_in_text; }

}  // namespace

bool has_something_to_warm(json::Value chat_body) {
  return !chat_body["tools"].empty() || !is_stand_in(chat_body["messages"].first());
}

std::optional<std::string> with_other_stand_ins(json::Value chat_body) {
  json::Array messages;
  bool has_any = false;
  for (const json::Value message : chat_body["messages"]) {
    has_any = has_any || is_stand_in(message);
    is_stand_in(message) ? messages.add(json::Object(message, {"content"}).escaped("content", "1"))
                         : messages.raw(message.raw());
  }
  if (!has_any) return std::nullopt;
  return json::Object(chat_body, {"messages"}).raw("messages", messages.str()).str();
}

// The next message may have another role than its stand-in, so the start ends at the delimiter before the role's name.
// Some templates have no delimiter there. Then only the last tokens are left out, which might merge with what follows.
std::size_t sure_start(TokenSpan unchanged, TokenSpan delimiters) {
  constexpr std::size_t merging = 2;
  const TokenSpan end = unchanged.last(std::min(unchanged.size(), longest_heading));
  const auto last = std::find_first_of(end.rbegin(), end.rend(), delimiters.begin(), delimiters.end());
  const std::size_t unsure = last == end.rend() ? merging : static_cast<std::size_t>(last - end.rbegin());
  return unchanged.size() - std::min(unchanged.size(), unsure);
}

std::size_t first_system_end(TokenSpan head, TokenSpan delimiters) {
  const TokenSpan texts = head.first(head.size() - std::min(head.size(), longest_heading));
  const auto last = std::find_first_of(texts.rbegin(), texts.rend(), delimiters.begin(), delimiters.end());
  const auto end = static_cast<std::size_t>(texts.rend() - last);
  return end > head.size() / 2 ? end : head.size();
}

std::string empty_completion(const Usage& usage, bool is_chunk) {
  json::Object choice;
  choice.number("index", 0).raw(is_chunk ? "delta" : "message", R"({"role":"assistant","content":""})");
  const std::size_t prompt = usage.prompt.value_or(0);
  json::Object counts;
  counts.number("prompt_tokens", prompt).number("completion_tokens", 0).number("total_tokens", prompt);
  counts.raw("prompt_tokens_details", json::Object().number("cached_tokens", usage.cached.value_or(0)).str());
  json::Object out;
  out.escaped("object", is_chunk ? "chat.completion.chunk" : "chat.completion");
  out.raw("choices", json::Array().add(choice.escaped("finish_reason", "length")).str());
  return out.raw("usage", counts.str()).str();
}

}  // namespace warmline
