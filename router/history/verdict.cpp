#include "router/history/verdict.hpp"

#include <algorithm>

namespace warmline::router {
namespace {

// Any two prompts share a few tokens of their template.
constexpr std::size_t framing_tokens = 64;
// An engine that manages its own cache reuses whole blocks.
constexpr std::size_t block_tokens = 64;
constexpr std::size_t held_back_tokens = 8;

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
  verdict.miss = forecast.departure;
  if (verdict.miss || continued || (forecast.expected == 0 && !forecast.failure)) return verdict;
  const Miss drift{forecast.wants_live ? Reason::continuation_failed : Reason::template_drift, forecast.first_new - 1};
  if (forecast.failure) {
    verdict.miss = {*forecast.failure, 0};
  } else if (!verdict.fell_short) {
    verdict.miss = forecast.shortfall == Reason::template_drift ? drift : Miss{forecast.shortfall, 0};
  } else if (!forecast.exact && !collapsed) {
    verdict.miss = drift;
  } else {
    verdict.miss = {forecast.source == Source::snapshot ? Reason::restore_failed : Reason::engine_reused_less, 0};
  }
  return verdict;
}

}  // namespace warmline::router
