#include "workers/batching/token_splice.hpp"

#include <algorithm>

namespace warmline::workers::batching {
namespace {

bool starts_with(TokenSpan whole, TokenSpan start) { return common_prefix(whole, start) == start.size(); }

// The seam up to the token with which `sampled` ends. Empty if it has no such token.
TokenSpan closing(TokenSpan seam, TokenSpan sampled) {
  const auto end = sampled.empty() ? seam.end() : std::ranges::find(seam, sampled.back());
  return end == seam.end() ? TokenSpan() : TokenSpan(seam.begin(), end + 1);
}

}  // namespace

Mark Mark::of(std::string text, TokenSpan with, TokenSpan without) {
  const std::size_t lead = common_prefix(with, without);
  const std::size_t rest = without.size() - lead;
  if (with.size() <= without.size() || !std::ranges::equal(with.last(rest), without.last(rest)))
    return {std::move(text)};
  const TokenSpan needle = with.subspan(lead, with.size() - without.size());
  return {std::move(text), {needle.begin(), needle.end()}, lead, rest};
}

std::optional<TokenSpan> Mark::before(TokenSpan rendering) const {
  const auto found = std::ranges::search(rendering, needle);
  if (found.empty()) return std::nullopt;
  const auto at = static_cast<std::size_t>(found.begin() - rendering.begin());
  return rendering.first(at - std::min(at, lead + 1));
}

std::optional<TokenSpan> Mark::after(TokenSpan rendering) const {
  const auto found = std::ranges::search(rendering, needle);
  return found.empty() ? std::nullopt : std::optional(TokenSpan(found.end(), rendering.end()));
}

splice::Markers TokenSplice::markers() const {
  const TokenSpan end_of_turn =
      after_answer.size() > reply.trail ? TokenSpan(after_answer).subspan(reply.trail, 1) : TokenSpan();
  return {{question.text, std::string(bytes_of(question.needle))},
          {reply.text, std::string(bytes_of(reply.needle))},
          std::string(bytes_of(end_of_turn))};
}

Tokens TokenSplice::seam_in(TokenSpan rendering) const {
  const TokenSpan rest = reply.after(rendering).value_or(TokenSpan());
  const auto next = std::ranges::search(rest, question.needle);
  return next.empty() ? Tokens() : Tokens(rest.begin(), next.begin());
}

bool TokenSplice::ends_turn(TokenSpan sampled, bool has_calls) const {
  return !closing(has_calls ? after_calls : after_answer, sampled).empty();
}

std::optional<Tokens> TokenSplice::join(TokenSpan sampled, bool has_calls, TokenSpan rendering) const {
  const std::optional<TokenSpan> head = question.before(rendering);
  const std::optional<TokenSpan> rest = reply.after(rendering);
  const TokenSpan end_of_turn = closing(has_calls ? after_calls : after_answer, sampled);
  if (!head || !rest || end_of_turn.empty() || !starts_with(sampled, *head) || !starts_with(*rest, end_of_turn))
    return std::nullopt;
  const TokenSpan added = rest->subspan(end_of_turn.size());
  Tokens joined(sampled.begin(), sampled.end());
  joined.insert(joined.end(), added.begin(), added.end());
  return joined;
}

}  // namespace warmline::workers::batching
