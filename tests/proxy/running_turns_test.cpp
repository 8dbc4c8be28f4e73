#include "proxy/report/running_turns.hpp"

#include <gmock/gmock.h>

#include "proxy/report/terminal_lines.hpp"

namespace warmline::proxy {
namespace {

using namespace std::chrono_literals;

class Running : public testing::Test {
 protected:
  Running() { turn.begin_attempt("m-0", 9000); }
  [[nodiscard]] std::string line_at(Seconds now) const { return prefill_line(turns.list(now, 10)); }

  RunningTurns turns;
  RunningTurn turn{turns, {.id = "a", .route = "chat", .model = "m"}, 0s};
};

TEST_F(Running, TurnsAreListedOldestFirstWhileTheyLast) {
  {
    const RunningTurn later(turns, {.id = "b", .elapsed = 1s}, 5s);
    ASSERT_EQ(turns.list(7s, 10).size(), 2U);
    EXPECT_EQ(turns.list(7s, 10).back().json(), R"({"id":"b","phase":"queued","elapsed_ms":3000})");
    EXPECT_THAT(turns.list(7s, 1), testing::ElementsAre(testing::Field(&TurnProgress::id, "a")));
  }
  EXPECT_EQ(turns.list(7s, 10).size(), 1U);
}

TEST_F(Running, SeveralPrefillsOfOneAttemptCountAsOne) {
  turn.enter(TurnPhase::restoring, 0s);
  turn.note_prefill(1000, 1000, std::nullopt, 1s);
  turn.note_prefill(1000, 3000, std::nullopt, 3s);
  turn.note_prefill(3000, 3000, 9000, 3s);
  turn.note_prefill(3000, 5000, 9000, 5s);
  EXPECT_EQ(line_at(6s), "m: prefill [##########..........] 4,000 of 8,000, 4 s left at 1,000 tok/s");
  EXPECT_EQ(turn.progress(6s).cached_tokens, 1000U);
}

TEST_F(Running, APrefillThatStartsOverOrRunsPastThePromptStaysWithinIt) {
  turn.note_prefill(1000, 9001, std::nullopt, 1s);
  EXPECT_EQ(turn.progress(1s).prefilled_tokens, 8000U);
  turn.note_prefill(0, 500, 9000, 2s);
  EXPECT_EQ(turn.progress(2s).cached_tokens, 0U);
  EXPECT_EQ(turn.progress(2s).prefilled_tokens, 500U);
}

TEST_F(Running, OnlyALongPrefillGetsALineAndNoProgressIsMadeUp) {
  EXPECT_EQ(line_at(9s), "");
  turn.enter(TurnPhase::prefill, 10s);
  EXPECT_EQ(line_at(10.5s), "");
  RunningTurn other(turns, {}, 10s);
  other.enter(TurnPhase::prefill, 11s);
  EXPECT_EQ(line_at(13s), "m: prefill of a prompt of 9,000 tokens, for 3 s (and 1 more)");
  EXPECT_FALSE(turn.progress(13s).prefilled_tokens || turn.progress(13s).tokens_per_second);
}

TEST_F(Running, DecodingHasItsOwnRateAndARetryForgetsIt) {
  turn.note_prefill(0, 9000, 9000, 1s);
  turn.enter(TurnPhase::decoding, 2s);
  turn.note_output(101);
  EXPECT_EQ(turn.progress(4s).tokens_per_second, 50.0);
  turn.wait_for("fallback", TurnPhase::loading, 5s);
  EXPECT_EQ(turn.progress(5s).json(),
            R"({"id":"a","model":"fallback","route":"chat","phase":"loading","elapsed_ms":5000})");
}

TurnReport served() {
  return {.id = "f00d",
          .model = "m",
          .client = "::1",
          .user_agent = "claude-cli/2.1 (external, cli)",
          .worker = "m-0",
          .source = router::Source::live,
          .usage = {.prompt = 16807, .cached = 16800, .completion = 91, .cached_before = 16783},
          .first_token_s = 0.25,
          .was_streamed = true,
          .total_s = 2.25};
}

TEST(TerminalLine, TellsWhatATurnReusedAndHowFastItWas) {
  TurnReport turn = served();
  EXPECT_EQ(terminal_line(turn),
            "m: live, 16,807 in (24 new), first token 250 ms, 91 out at 45.0 tok/s (claude-cli/2.1)");
  turn.was_streamed = false;
  turn.usage.cached.reset();
  turn.tenant = "ann";
  turn.user_agent.clear();
  turn.miss = router::Miss{.reason = router::Reason::evicted};
  EXPECT_EQ(terminal_line(turn), "m: live, 16,807 in, 91 out, took 2.2 s, missed: evicted (ann, ::1) f00d");
  turn.worker.clear();
  EXPECT_EQ(terminal_line(turn), "");
}

TEST(TerminalLine, TellsAFailureFromACancellationAndAProbe) {
  TurnReport turn = served();
  turn.status = 499;
  EXPECT_EQ(terminal_line(turn), "m: cancelled after 2.2 s (claude-cli/2.1)");
  turn.status = 502;
  turn.error = "worker_failed";
  EXPECT_EQ(terminal_line(turn), "m: failed with 502 worker_failed after 2.2 s (claude-cli/2.1) f00d");
  EXPECT_EQ(terminal_line({.status = 404, .is_probe = true, .method = "GET", .path = "/\x9b", .user_agent = "\033c"}),
            R"(GET /\x9b: a probe, answered 404 (\u001bc))");
}

}  // namespace
}  // namespace warmline::proxy
