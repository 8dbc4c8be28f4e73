#include "proxy/report/savings.hpp"

#include <gtest/gtest.h>

namespace warmline::proxy {
namespace {

// The speeds are those of an 8B model on an H100.
constexpr std::size_t tokens = 32'100;
constexpr double rate = 2.4 / tokens;

TEST(Savings, ARestoreSavesOnlyWhatItWasQuickerThanAPrefill) {
  TurnReport turn;
  turn.saved = tokens;
  turn.source = router::Source::live;
  EXPECT_NEAR(seconds_saved(turn, rate), 2.4, 1e-9);
  turn.source = router::Source::snapshot;
  turn.prepare_s = 1.5;
  EXPECT_NEAR(seconds_saved(turn, rate), 0.9, 1e-9);
  turn.prepare_s = 3.3;
  EXPECT_EQ(seconds_saved(turn, rate), 0);
}

TEST(Savings, ThePrefillRateFollowsTheEngineAndNotTheFixedCostOfShortTurns) {
  double known = prefill_rate(0, tokens, 2.4);
  for (int turn = 0; turn < 50; ++turn) known = prefill_rate(known, 120, 0.05);
  EXPECT_NEAR(known, rate, 1e-9);
  for (int turn = 0; turn < 50; ++turn) known = prefill_rate(known, tokens, 24);
  EXPECT_NEAR(known, 10 * rate, rate / 10);
}

}  // namespace
}  // namespace warmline::proxy
