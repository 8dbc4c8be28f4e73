#include "transcript/replay_habit.hpp"

#include <algorithm>
#include <utility>

#include "transcript/json/document.hpp"
#include "transcript/json/text.hpp"
#include "transcript/json/writer.hpp"

namespace warmline {
namespace {

// Whether the first call with several arguments lists them by name. Nothing if there is no such call.
std::optional<bool> has_sorted_arguments(const Message& message) {
  for (const json::Value call : message.calls) {
    const json::Document arguments(call["function"]["arguments"].text());
    std::vector<std::string_view> names;
    for (const json::Value member : arguments.root()) names.push_back(member.name());
    if (names.size() > 1) return std::ranges::is_sorted(names);
  }
  return std::nullopt;
}

}  // namespace

Reply ReplayHabit::replay(Reply reply) const {
  if (trims) reply.content = std::string(json::trim(reply.content));
  if (thought != Thought::kept && !reply.reasoning.empty()) {
    const std::string words = std::exchange(reply.reasoning, {});
    if (thought == Thought::tagged) reply.content.insert(0, "<think>" + words + "</think>");
    if (thought == Thought::bare) reply.content.insert(0, words);
    if (thought == Thought::tagged_on_lines) {
      reply.content.insert(0, "<think>\\n" + std::string(json::trim(words)) + "\\n</think>\\n\\n");
    }
  }
  if (!sorts_arguments) return reply;
  for (ReplyCall& call : reply.calls) {
    const json::Document arguments(json::unescape(call.arguments));
    if (arguments.root()) call.arguments = json::escape(json::compact(arguments.root(), json::MemberOrder::by_name));
  }
  return reply;
}

void ReplayHabit::learn(json::Value sampled, json::Value replayed) {
  const Message before = read_message(sampled);
  const Message after = read_message(replayed);
  const std::string_view said = before.content.escaped();
  const std::string_view text = (after.content.is_array() ? part_text(after.content.first()) : after.content).escaped();
  if (json::trim_back(said) != said) trims = json::trim_back(text) == text;
  if (has_sorted_arguments(before) == false) sorts_arguments = has_sorted_arguments(after).value_or(false);

  const std::string_view words = read_assistant_turn(sampled).reasoning;
  if (words.empty() || said.starts_with("<think>")) return;
  if (!replayed["reasoning_content"].escaped().empty()) {
    thought = Thought::kept;
  } else if (text.starts_with("<think>")) {
    thought = text.starts_with("<think>\\n") ? Thought::tagged_on_lines : Thought::tagged;
  } else {
    thought = json::trim_front(text).starts_with(words) ? Thought::bare : Thought::dropped;
  }
}

}  // namespace warmline
