#include "transcript/paging/texts.hpp"

#include <algorithm>
#include <numeric>

namespace warmline::paging {
namespace {

constexpr std::size_t farthest_result = 16;  // links after its call; the bound keeps reading linear

std::span<const Message> messages_of(const KeyedTranscript& conversation, std::size_t index) {
  const Link& link = conversation.canonical.links[index];
  return std::span(conversation.transcript.messages()).subspan(link.first, link.count);
}

std::vector<json::Value> calls_before(const KeyedTranscript& conversation, std::size_t link) {
  const std::vector<Link>& links = conversation.canonical.links;
  std::vector<json::Value> calls;
  if (links[link].role != Role::tool) return calls;
  const std::size_t limit = link - std::min(link, farthest_result);
  while (link > limit && links[link].role != Role::assistant) --link;
  for (const Message& message : messages_of(conversation, link)) {
    for (const json::Value call : message.calls) calls.push_back(call);
  }
  return calls;
}

// For each message, the position of the call that it answers, or the number of calls.
std::vector<std::size_t> pair_results(std::span<const Message> messages, std::span<const json::Value> calls) {
  CallIndex index;
  index.assign(calls);
  std::vector<std::size_t> positions;
  for (const CallIndex::Call* call : index.pair(messages)) positions.push_back(call ? call->position : calls.size());
  return positions;
}

bool answers_calls(const KeyedTranscript& conversation, std::size_t link) {
  const std::span<const Message> messages = messages_of(conversation, link);
  const std::vector<json::Value> calls = calls_before(conversation, link);
  const std::vector<std::size_t> positions = pair_results(messages, calls);
  for (std::size_t i = 0; i < messages.size(); ++i) {
    if (messages[i].role == Role::tool && positions[i] >= calls.size()) return false;
  }
  return true;
}

}  // namespace

std::vector<Text> KeyedTranscript::texts(std::size_t link) const {
  std::vector<Text> out;
  const Role role = canonical.links[link].role;
  if (role != Role::user && role != Role::tool) return out;
  const std::span<const Message> messages = messages_of(*this, link);
  const std::vector<json::Value> calls = calls_before(*this, link);
  const std::vector<std::size_t> positions = pair_results(messages, calls);
  std::vector<std::size_t> order(messages.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](std::size_t i) { return positions[i]; });

  for (const std::size_t i : order) {
    if (messages[i].role != role) continue;
    const json::Value call = positions[i] < calls.size() ? calls[positions[i]] : json::Value();
    const auto add = [&](json::Value value) {
      if (!value.is_string()) return;
      Text text{link, out.size(), role, value, call, rules.mask(role, value.escaped())};
      if (!text.stable().empty()) out.push_back(std::move(text));
    };
    add(messages[i].content);
    for (const json::Value part : messages[i].content) add(part_text(part));
  }
  return out;
}

std::vector<Text> KeyedTranscript::texts(std::size_t first, std::size_t end) const {
  std::vector<Text> out;
  for (std::size_t link = first; link < end; ++link) std::ranges::move(texts(link), std::back_inserter(out));
  return out;
}

NewestTurn KeyedTranscript::newest_turn() const {
  const std::vector<Link>& links = canonical.links;
  // An assistant message at the very end is the start of this turn's reply.
  const std::size_t last = links.size() - (links.back().role == Role::assistant ? 1 : 0);
  NewestTurn turn{.first = last};
  while (turn.first > 0 && links[turn.first - 1].role != Role::assistant) --turn.first;
  turn.end = turn.first;
  for (std::size_t i = turn.first; i < last; ++i) {
    if (links[i].role != Role::system) turn.end = i + 1;
    if (links[i].role == Role::other || !answers_calls(*this, i)) turn.readable = false;
  }
  return turn;
}

}  // namespace warmline::paging
