#include "tools/verify/dialogue.hpp"

#include <algorithm>

#include "transcript/json/text.hpp"

namespace warmline::verify {
namespace {

// The reply with `word` as the last thing that the model wrote.
std::string ending_in(const Reply& sampled, std::string_view word) {
  Reply reply{.content = sampled.calls.empty() ? std::string(word) : "", .calls = sampled.calls};
  if (!reply.calls.empty()) reply.calls.back().arguments = json::escape(json::Object().text("path", word).str());
  return reply.message();
}

std::string with_other_content(const std::string& original) {
  return json::Object(json::Outline(original).root(), {"content"}).text("content", "0").str();
}

}  // namespace

std::string message(std::string_view role, std::string_view text) {
  return json::Object().text("role", role).text("content", text).str();
}

void Dialogue::hear(Turn turn) {
  places_.push_back(chat_.messages.size());
  chat_.messages.push_back(turn.answer.reply.message());
  turns_.push_back(std::move(turn));
}

void Dialogue::say(std::string_view text) {
  const std::vector<ReplyCall>& calls = turns_.back().answer.reply.calls;
  if (calls.empty()) chat_.messages.push_back(message("user", text));
  for (const ReplyCall& call : calls) {
    chat_.messages.push_back(
        json::Object().text("role", "tool").escaped("tool_call_id", call.id).text("content", text).str());
  }
}

Dialogue Dialogue::reopened(const Chat& opening) const {
  Dialogue other = *this;
  std::ranges::copy(std::span(opening.messages).first(opening_), other.chat_.messages.begin());
  return other;
}

// Two renderings that differ in the reply's last word share all that follows it. A third, with another next message,
// shows where the text between the two messages ends.
std::optional<Prompt> Dialogue::after_reply(std::size_t turn, std::size_t messages) const {
  const Answer& answer = turns_.at(turn).answer;
  const std::size_t place = places_.at(turn);
  Chat chat = chat_;
  chat.messages.resize(messages);
  chat.messages.at(place) = ending_in(answer.reply, "seven");
  const Prompt one = api_.render(chat);
  chat.messages.at(place) = ending_in(answer.reply, "yellow");
  const Prompt whole = api_.render(chat);
  chat.messages.at(place + 1) = with_other_content(chat.messages.at(place + 1));
  const Prompt third = api_.render(chat);

  auto start = std::mismatch(whole.rbegin(), whole.rend(), one.rbegin(), one.rend()).first.base();
  const auto seam_end = std::max(start, std::ranges::mismatch(whole, third).in1);
  // What comes before the model's own last token, such as the end of a call, is among its sampled tokens.
  const Prompt end_of_turn = api_.end_of_turn(answer);
  const auto found = std::search(start, seam_end, end_of_turn.begin(), end_of_turn.end());
  if (found != seam_end && !end_of_turn.empty()) return Prompt(found, whole.end());
  if (!answer.reply.calls.empty()) return std::nullopt;
  if (api_.takes_text()) start = std::find_if(start, seam_end, [](Token byte) { return byte != ' ' && byte != '\n'; });
  return Prompt(start, whole.end());
}

std::optional<Prompt> Dialogue::prompt_of(std::size_t turn) const {
  // A reply that was cut off is rendered by the template.
  std::size_t base = turn;
  while (base > 0 && !turns_.at(base - 1).answer.reply.complete()) --base;
  if (base == 0 || !turns_.at(turn).is_spliced) {
    Chat chat = chat_;
    chat.messages.resize(places_.at(turn));
    return api_.render(chat);
  }
  std::optional<Prompt> prompt = prompt_of(base - 1);
  const std::optional<Prompt> rest = after_reply(base - 1, places_.at(turn));
  if (!prompt || !rest) return std::nullopt;
  const Prompt sampled = api_.sampled(turns_.at(base - 1).answer);
  prompt->insert(prompt->end(), sampled.begin(), sampled.end());
  prompt->insert(prompt->end(), rest->begin(), rest->end());
  return prompt;
}

}  // namespace warmline::verify
