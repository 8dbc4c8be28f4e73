#include "transcript/keys/assistant_turn.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "transcript/json/text.hpp"

namespace warmline {
namespace {

constexpr std::array<std::pair<std::string_view, std::string_view>, 2> thought_tags{
    {{"<think>", "</think>"}, {"<thinking>", "</thinking>"}}};

void add_text(AssistantTurn& turn, std::string_view text) {
  text = json::trim(text);
  for (const auto& [open, close] : thought_tags) {
    if (!turn.texts.empty() || !text.starts_with(open)) continue;
    const std::size_t end = text.find(close);
    if (end == std::string_view::npos) continue;
    const std::string_view thought = json::trim(text.substr(open.size(), end - open.size()));
    if (!turn.reasoning.empty() && turn.reasoning != thought) continue;
    turn.reasoning = thought;
    text = json::trim_front(text.substr(end + close.size()));
  }
  if (!text.empty()) turn.texts.push_back(text);
}

// Removes `expected`, and the whitespace after it, from the front of the texts.
bool consume(std::vector<std::string_view>& texts, std::string_view expected) {
  if (texts.empty() || !texts.front().starts_with(expected)) return false;
  texts.front() = json::trim_front(texts.front().substr(expected.size()));
  if (texts.front().empty()) texts.erase(texts.begin());
  return true;
}

}  // namespace

void AssistantTurn::add(const Message& message) {
  for (const std::string_view field : {"reasoning_content", "reasoning"}) {
    if (reasoning.empty()) reasoning = json::trim(message.value[field].escaped());
  }
  add_text(*this, message.content.escaped());
  for (const json::Value part : message.content) {
    const json::Value text = part_text(part);
    text ? add_text(*this, text.escaped()) : others.push_back(part);
  }
  for (const json::Value call : message.calls) calls.push_back(call);
}

void AssistantTurn::clear() {
  reasoning = {};
  texts.clear();
  others.clear();
  calls.clear();
}

bool AssistantTurn::is_continued_by(const Message& next) const {
  if (next.role != Role::assistant) return false;
  AssistantTurn rest;
  rest.add(next);
  if (!rest.reasoning.empty()) return false;
  const bool only_thought = !reasoning.empty() && texts.empty() && others.empty() && calls.empty();
  return only_thought || (rest.texts.empty() && rest.others.empty() && !rest.calls.empty());
}

AssistantTurn read_assistant_turn(json::Value messages) {
  AssistantTurn turn;
  if (messages.is_object()) {
    turn.add(read_message(messages));
  } else {
    for (const json::Value message : messages) turn.add(read_message(message));
  }
  return turn;
}

bool same_words(const AssistantTurn& replayed, const AssistantTurn& sampled) {
  if (!replayed.others.empty() || !sampled.others.empty()) return false;
  if (!replayed.reasoning.empty() && replayed.reasoning != sampled.reasoning) return false;
  if (replayed.texts == sampled.texts) return true;
  std::vector<std::string_view> rest = replayed.texts;
  if (sampled.reasoning.empty() || !consume(rest, sampled.reasoning)) return false;
  if (rest != sampled.texts) consume(rest, thought_tags[0].second);  // the prompt held the opening tag
  return rest == sampled.texts;
}

bool same_call_ids(const AssistantTurn& a, const AssistantTurn& b) {
  return std::ranges::equal(a.calls, b.calls, [](json::Value x, json::Value y) {
    return !x["id"].escaped().empty() && x["id"].escaped() == y["id"].escaped();
  });
}

}  // namespace warmline
