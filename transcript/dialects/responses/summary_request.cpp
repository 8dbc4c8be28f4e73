#include "transcript/dialects/responses/summary_request.hpp"

#include <algorithm>
#include <span>
#include <vector>

#include "transcript/json/text.hpp"
#include "transcript/json/writer.hpp"
#include "transcript/mending.hpp"

namespace warmline {
namespace {

// A quarter of this holds the question, even if only its end is kept of the last message.
constexpr std::size_t shortest_halved = 4 * (summary_question.size() + 16);

struct Said {
  std::string_view role;
  json::Value message;

  [[nodiscard]] std::size_t cuttable_bytes() const {
    const std::size_t bytes = role == "system" ? 0 : message["content"].raw().size();
    return bytes > shortest_halved ? bytes : 0;
  }
};

bool is_reply(const Said& said) { return said.role == "assistant"; }

// Keeps the first and the last quarter of the text, and no image.
std::string halved(json::Value message) {
  std::string text = message["content"].text();
  for (const json::Value part : message["content"]) {
    text += text.empty() ? "" : "\n";
    text += part["text"] ? part["text"].text() : json::unescape(omission_note(part["type"].escaped()));
  }
  if (!message["content"].is_array() || text.size() > shortest_halved) {
    const std::size_t quarter = text.size() / 4;
    const std::size_t tail = std::max(quarter, text.ends_with(summary_question) ? summary_question.size() : 0);
    text = text.substr(0, std::min(quarter, text.size() - tail)) + "\n[...]\n" + text.substr(text.size() - tail);
  }
  return json::Object(message, {"content"}).text("content", text).str();
}

template <typename Test>
std::string with_halved(std::span<const Said> messages, Test is_halved) {
  json::Array out;
  for (const Said& said : messages) is_halved(said) ? out.raw(halved(said.message)) : out.raw(said.message.raw());
  return out.str();
}

// Keeps all before the first reply, where the task is set, and goes on at a later reply, so that no result loses its
// call. Nothing if there is no later reply.
std::optional<std::string> without_older_half(std::span<const Said> messages) {
  const auto first = std::ranges::find_if(messages, is_reply);
  std::size_t bytes = 0;
  for (auto at = first; at != messages.end(); ++at) bytes += at->message.raw().size();
  auto resume = first;
  std::size_t dropped = 0;
  for (auto at = first; at != messages.end(); dropped += (at++)->message.raw().size()) {
    if (!is_reply(*at)) continue;
    resume = at;
    if (dropped >= bytes / 2) break;
  }
  if (resume == first) return std::nullopt;
  json::Array out;
  for (auto at = messages.begin(); at != messages.end(); ++at) {
    if (at < first || at >= resume) out.raw(at->message.raw());
  }
  return out.str();
}

std::optional<std::string> shorter_messages(std::span<const Said> messages) {
  const auto last_reply = std::find_if(messages.rbegin(), messages.rend(), is_reply);
  const auto is_new_and_long = [&](const Said& said) {
    return (last_reply == messages.rend() || &said > &*last_reply) && said.cuttable_bytes() > 0;
  };
  if (std::ranges::any_of(messages, is_new_and_long)) return with_halved(messages, is_new_and_long);

  std::size_t bytes = 0;
  for (const Said& said : messages) bytes += said.role == "system" ? 0 : said.message.raw().size();
  const auto is_dominant = [&](const Said& said) { return said.cuttable_bytes() > bytes / 4; };
  if (std::ranges::any_of(messages, is_dominant)) return with_halved(messages, is_dominant);
  if (std::optional<std::string> rest = without_older_half(messages)) return rest;
  const auto is_long = [](const Said& said) { return said.cuttable_bytes() > 0; };
  return std::ranges::any_of(messages, is_long) ? std::optional(with_halved(messages, is_long)) : std::nullopt;
}

}  // namespace

std::optional<std::string> shorter_summary_request(json::Value chat_body) {
  std::vector<Said> messages;
  for (const json::Value message : chat_body["messages"]) messages.push_back({message["role"].escaped(), message});
  const std::optional<std::string> shorter = shorter_messages(messages);
  if (!shorter || shorter->size() >= chat_body["messages"].raw().size()) return std::nullopt;
  return json::Object(chat_body, {"messages"}).raw("messages", *shorter).str();
}

// The first request leaves tools and thinking as the conversation had them, since either may change the prompt.
std::optional<std::string> better_summary_request(json::Value chat_body, const Reply& reply) {
  if (reply.filled_context()) return shorter_summary_request(chat_body);
  if (!reply.calls.empty() && chat_body["tool_choice"].escaped() != "none")
    return json::Object(chat_body, {"tool_choice"}).escaped("tool_choice", "none").str();
  const json::Value options = chat_body["chat_template_kwargs"];
  if (!json::trim(reply.content).empty() || options["enable_thinking"].raw() == "false") return std::nullopt;
  const std::string without_thinking = json::Object(options, {"enable_thinking"}).flag("enable_thinking", false).str();
  return json::Object(chat_body, {"chat_template_kwargs"}).raw("chat_template_kwargs", without_thinking).str();
}

std::string_view summary_of(const Reply& reply) {
  const std::string_view text = json::trim(reply.content);
  return text.empty() ? json::trim(reply.reasoning) : text;
}

}  // namespace warmline
