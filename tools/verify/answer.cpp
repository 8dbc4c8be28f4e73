#include "tools/verify/answer.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <ranges>

namespace warmline::verify {
namespace {

constexpr std::string_view id_prefix = "token_id:";  // as vLLM names a token when it is asked for ids
// Engines spell a probability of zero, and the result of a broken state, as null or as a huge number.
constexpr double lowest_logprob = -100;

double logprob_of(json::Value number) { return std::max(number.number().value_or(lowest_logprob), lowest_logprob); }

std::string name_of(json::Value entry) {
  return entry["id"] ? std::string(id_prefix).append(entry["id"].raw()) : std::string(entry["token"].escaped());
}

Position position_of(std::string name, std::string text) {
  Position position{.name = std::move(name), .text = std::move(text)};
  if (!position.name.starts_with(id_prefix)) return position;
  const std::string_view digits = std::string_view(position.name).substr(id_prefix.size());
  if (Token id = 0; std::from_chars(digits.begin(), digits.end(), id).ec == std::errc()) position.id = id;
  return position;
}

std::vector<Position> positions_in(json::Value logprobs) {
  std::vector<Position> positions;
  for (const json::Value entry : logprobs["content"]) {
    Position& position = positions.emplace_back(position_of(name_of(entry), entry["token"].text()));
    for (const json::Value rival : entry["top_logprobs"])
      position.likeliest.emplace(name_of(rival), logprob_of(rival["logprob"]));
  }
  if (!positions.empty()) return positions;
  // OpenAI's form for raw completions.
  for (const json::Value token : logprobs["tokens"])
    positions.push_back(position_of(std::string(token.escaped()), token.text()));
  auto position = positions.begin();
  for (const json::Value rivals : logprobs["top_logprobs"]) {
    if (position == positions.end()) break;
    for (const json::Value rival : rivals) position->likeliest.emplace(rival.name(), logprob_of(rival));
    ++position;
  }
  return positions;
}

// A token that the other list lacks is at most as likely as that list's last.
double largest_difference(const Position& from, const Position& to) {
  const double last = std::ranges::min(std::views::values(to.likeliest));
  double largest = 0;
  for (const auto& [name, logprob] : from.likeliest) {
    const auto found = to.likeliest.find(name);
    largest = std::max(largest, found == to.likeliest.end() ? logprob - last : std::abs(logprob - found->second));
  }
  return largest;
}

}  // namespace

Answer read_answer(std::string_view body) {
  const json::Outline response = json::Outline::lenient(body);
  Answer answer{.positions = positions_in(response["choices"].first()["logprobs"]),
                .prompt = response["__verbose"]["prompt"].text()};
  answer.reply.absorb(response.root());
  if (const auto ms = response["timings"]["predicted_ms"].number()) answer.decoding_s = *ms / 1000;
  return answer;
}

std::optional<double> distance(const Answer& one, const Answer& other) {
  std::optional<double> largest;
  for (std::size_t at = 0; at < std::min(one.positions.size(), other.positions.size()); ++at) {
    const Position& a = one.positions[at];
    const Position& b = other.positions[at];
    if (!a.likeliest.empty() && !b.likeliest.empty())
      largest = std::max({largest.value_or(0), largest_difference(a, b), largest_difference(b, a)});
    if (a.name != b.name) break;
  }
  return largest;
}

}  // namespace warmline::verify
