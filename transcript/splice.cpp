#include "transcript/splice.hpp"

#include <algorithm>
#include <random>

#include "transcript/json/text.hpp"
#include "transcript/json/writer.hpp"
#include "transcript/keys/assistant_turn.hpp"

namespace warmline::splice {
namespace {

// A model spaces and quotes its arguments in its own way.
std::string without_layout(std::string_view escaped) {
  std::string text = json::unescape(escaped);
  std::erase_if(text, [](char c) { return c == ' ' || c == '\n' || c == '\t' || c == '\r' || c == '"' || c == '\''; });
  return text;
}

std::size_t common_suffix(std::string_view a, std::string_view b) {
  return static_cast<std::size_t>(std::mismatch(a.rbegin(), a.rend(), b.rbegin(), b.rend()).first - a.rbegin());
}

std::string draw_sentinel() {
  constexpr int letters = 24;
  std::random_device random;
  std::string text = "W";
  for (int i = 0; i < letters; ++i) text += static_cast<char>('a' + (random() % 26));
  return text;
}

}  // namespace

std::string_view first_sentinel() {
  static const std::string text = draw_sentinel();
  return text;
}

std::string_view second_sentinel() {
  static const std::string text = draw_sentinel();
  return text;
}

std::optional<Frame> Frame::of(std::string_view rendering) {
  const std::size_t at = rendering.find(first_sentinel());
  if (at == std::string_view::npos || at != rendering.rfind(first_sentinel())) return std::nullopt;
  return Frame{std::string(rendering.substr(0, at)), std::string(rendering.substr(at + first_sentinel().size()))};
}

std::optional<std::string_view> Frame::carrier(std::string_view wanted) const {
  if (wanted.size() < head.size() + tail.size() || !wanted.starts_with(head) || !wanted.ends_with(tail)) {
    return std::nullopt;
  }
  const std::string_view content = wanted.substr(head.size(), wanted.size() - head.size() - tail.size());
  const bool splits_escape = (content.size() - (content.find_last_not_of('\\') + 1)) % 2 != 0;
  return splits_escape ? std::nullopt : std::optional(content);
}

std::optional<std::pair<std::string_view, std::string_view>> two_carriers(std::string_view rendering,
                                                                          std::string_view wanted) {
  const std::optional<Frame> frame = Frame::of(rendering);
  const auto middle = between_sentinels(rendering);
  const auto tail = after(rendering, second_sentinel());
  if (!frame || !middle || !tail || !wanted.starts_with(frame->head)) return std::nullopt;
  const std::size_t at = wanted.find(*middle, frame->head.size());
  if (at == std::string_view::npos) return std::nullopt;
  const auto first = Frame{frame->head, ""}.carrier(wanted.substr(0, at));
  const auto second = Frame{"", std::string(*tail)}.carrier(wanted.substr(at + middle->size()));
  return first && second ? std::optional(std::pair(*first, *second)) : std::nullopt;
}

std::optional<SpecialToken> Seam::end_of_turn(std::string_view generated) const {
  const std::string sampled = without_layout(generated);
  std::optional<SpecialToken> best;
  std::size_t best_overlap = 0;
  std::optional<std::size_t> previous;  // where the special token before this one starts in `closing`
  for (const SpecialToken& special : specials) {
    const std::string closing = without_layout(std::string_view(text).substr(0, special.offset));
    const std::size_t overlap = common_suffix(closing, sampled);
    // A reply that merely ends in ">" has not sampled the special token that ends so.
    const bool has_previous = !previous || overlap >= closing.size() - *previous;
    if (closing.empty() || (overlap > best_overlap && has_previous)) {
      best = special;
      best_overlap = overlap;
    }
    previous = closing.size();
  }
  return best;
}

bool looks_special(std::string_view piece) {
  return piece.size() > 2 &&
         ((piece.front() == '<' && piece.back() == '>') || (piece.front() == '[' && piece.back() == ']'));
}

std::optional<std::string_view> after(std::string_view rendering, std::string_view sentinel) {
  const std::size_t at = rendering.find(sentinel);
  return at == std::string_view::npos ? std::nullopt : std::optional(rendering.substr(at + sentinel.size()));
}

std::optional<std::string_view> between_sentinels(std::string_view rendering) {
  const auto rest = after(rendering, first_sentinel());
  const std::size_t end = rest ? rest->find(second_sentinel()) : std::string_view::npos;
  return end == std::string_view::npos ? std::nullopt : std::optional(rest->substr(0, end));
}

std::string message(std::string_view role, std::string_view escaped_content) {
  return json::Object().escaped("role", role).escaped("content", escaped_content).str();
}

std::string stand_in_reply(std::string_view reply_messages, std::string_view sentinel) {
  const std::string list = "[" + std::string(reply_messages) + "]";
  const json::Outline outline(list);
  const AssistantTurn turn = read_assistant_turn(outline.root());
  json::Object reply;
  reply.text("role", "assistant").text("content", turn.calls.empty() ? sentinel : "");
  json::Array calls;
  for (const json::Value& call : turn.calls) {
    const std::string arguments = json::Object().text("a", &call == &turn.calls.back() ? sentinel : "a").str();
    const std::string function =
        json::Object().copy("name", call["function"]["name"]).text("arguments", arguments).str();
    calls.add(json::Object().copy("id", call["id"]).text("type", "function").raw("function", function));
  }
  if (!calls.empty()) reply.raw("tool_calls", calls.str());
  return reply.str();
}

std::string stand_in(std::string_view reply_messages, std::string_view question, std::string_view sentinel) {
  return message("user", question) + "," + stand_in_reply(reply_messages, sentinel);
}

}  // namespace warmline::splice
