#include "router/history/verdict.hpp"

#include <algorithm>

namespace warmline::router {
namespace {

// Any two prompts share a few tokens of their template.
constexpr std::size_t framing_tokens = 64;
// An engine that manages its own cache reuses whole blocks.
constexpr std::size_t block_tokens = 64;
constexpr std::size_t held_back_tokens = 8;

// Why a conversation that the client continued was not reused in full. `reach` is the reuse, with its slack.
Reason cause_of(const Forecast& forecast, std::size_t reach, bool fell_short, bool collapsed) {
  if (forecast.loss) return *forecast.loss;
  if (forecast.drift_from ? reach >= *forecast.drift_from : fell_short && !forecast.exact && !collapsed)
    return Reason::template_drift;
  if (!fell_short) return forecast.shortfall;
  return forecast.source == Source::snapshot ? Reason::restore_failed : Reason::engine_reused_less;
}

}  // namespace

Verdict judge(const Forecast& forecast, std::optional<std::size_t> reported) {
  const std::size_t slack = forecast.exact ? held_back_tokens : std::max(block_tokens, forecast.block);
  const std::size_t reused = reported.value_or(forecast.predicted);
  Verdict verdict{.source = forecast.source, .fell_short = fell_short(forecast.predicted, reported, slack)};
  const bool continued = forecast.expected > 0 && !fell_short(forecast.expected, reused, slack);
  const bool collapsed = verdict.fell_short && reused < forecast.predicted / 2;
  // Nothing was predicted for a conversation whose last reply was cut off.
  const bool has_nothing = !forecast.exact && forecast.predicted == 0 && reported && reused <= framing_tokens;
  if (collapsed || has_nothing || (reported == 0U && forecast.exact) || (verdict.source == Source::cold && reported)) {
    verdict.source = reused > framing_tokens ? Source::prefix : Source::cold;
  }

  // Whatever the client did, nothing was missed if all that is old in the prompt was there.
  const auto reaches = [&](std::size_t end) { return end > 0 && reused > 0 && !fell_short(end, reused, slack); };
  if (reaches(forecast.prompt) || reaches(forecast.cut_reply_end)) return verdict;
  const auto fills_no_block = [&](std::size_t end) { return end > 0 && end <= forecast.block; };
  if (fills_no_block(forecast.prompt) || fills_no_block(forecast.held)) return verdict;

  // An estimate may be off by half, so only a loss of most of it shows.
  const bool lost_most = reused * 4 < forecast.known && reused + (2 * slack) < forecast.known;
  const bool was_lost = forecast.loss == Reason::worker_lost || forecast.loss == Reason::evicted;
  verdict.miss = forecast.departure;
  // Most options change only the end of a prompt.
  if (verdict.miss && verdict.miss->reason == Reason::options_changed && ((continued && reported) || was_lost))
    verdict.miss.reset();
  // A resent request, or the turn after a broken reply, would have found its prompt but for that loss.
  if (verdict.miss && !is_change(verdict.miss->reason) && was_lost && lost_most) verdict.miss = {*forecast.loss, 0};
  if (verdict.miss || continued) return verdict;
  if (forecast.expected == 0 && !forecast.failure) {
    if (lost_most && reported) verdict.miss = {forecast.loss.value_or(Reason::engine_reused_less), 0};
    return verdict;
  }
  const Reason cause = forecast.failure.value_or(cause_of(forecast, reused + slack, verdict.fell_short, collapsed));
  const Reason drift = forecast.wants_live ? Reason::continuation_failed : Reason::template_drift;
  verdict.miss = cause == Reason::template_drift ? Miss{drift, forecast.first_new - 1} : Miss{cause, 0};
  return verdict;
}

}  // namespace warmline::router
