#include <fmt/format.h>
#include <gmock/gmock.h>

#include "tools/verify/answer.hpp"
#include "tools/verify/judge.hpp"
#include "tools/verify/setup.hpp"

namespace warmline::verify {
namespace {

using testing::HasSubstr;

const Noise noise{.samples = {0.004, 0.01}, .engine_reuses = true};
const Distances near{.turn = 0.02, .other_prompt = 1};
const CachedTurn restored{
    .origin = Origin::snapshot, .source = "snapshot", .cached = 990, .prompt = 1050, .earlier_prompt = 1000};

Verdict verdict_of(const auto& turn, const Distances& distances = near, const Noise& by = noise) {
  return judge("check", turn, distances, by).verdict;
}

Answer raw_answer(std::string_view tokens, std::string_view rivals) {
  return read_answer(
      fmt::format(R"({{"choices":[{{"logprobs":{{"tokens":{},"top_logprobs":{}}}}}]}})", tokens, rivals));
}

TEST(VerifyDistance, BothFormsOfLogprobsCompareByToken) {
  const Answer chat = read_answer(R"({"choices":[{"logprobs":{"content":[{"id":7,"token":"a","top_logprobs":
      [{"id":7,"logprob":-1},{"id":8,"logprob":-2}]}]}}]})");
  EXPECT_EQ(distance(chat, raw_answer(R"(["token_id:7"])", R"([{"token_id:8":-2.5,"token_id:7":-1}])")), 0.5);
}

TEST(VerifyDistance, WhatFollowsAnotherTokenIsNotCompared) {
  const Answer one = raw_answer(R"(["a","x"])", R"([{"a":-1,"b":-1.5},{"x":-9}])");
  EXPECT_EQ(distance(one, raw_answer(R"(["b","x"])", R"([{"a":-1.5,"b":-1},{"x":0}])")), 0.5);
}

TEST(VerifyDistance, OtherTokensWithTheSameLogprobsAreFar) {
  EXPECT_EQ(distance(raw_answer(R"(["a"])", R"([{"a":0,"b":-4}])"), raw_answer(R"(["c"])", R"([{"c":0,"d":-4}])")), 4);
}

TEST(VerifyDistance, ABrokenStateIsFarAndMissingLogprobsAreUnknown) {
  const Answer right = raw_answer(R"(["a"])", R"([{"a":-1}])");
  EXPECT_GT(distance(right, raw_answer(R"(["a"])", R"([{"a":null}])")), 50);
  EXPECT_EQ(distance(right, raw_answer(R"(["a"])", "[null]")), std::nullopt);
  EXPECT_EQ(distance(right, read_answer("not JSON")), std::nullopt);
}

TEST(VerifyJudge, ATurnPassesOnlyWithinTheNoiseAndFarFromAnotherPrompt) {
  EXPECT_EQ(verdict_of(restored), Verdict::passed);
  EXPECT_EQ(verdict_of(restored, {.turn = 0.05, .other_prompt = 1}), Verdict::failed);
  EXPECT_EQ(verdict_of(restored, {.turn = 0, .other_prompt = 0.05}), Verdict::skipped);
  EXPECT_EQ(verdict_of(restored, {.turn = 0.05, .other_prompt = 0.05}), Verdict::failed);
  EXPECT_EQ(verdict_of(restored, Distances{}), Verdict::skipped);
  EXPECT_EQ(verdict_of(restored, {.turn = 0, .other_prompt = 1}, Noise{}), Verdict::skipped);
}

TEST(VerifyJudge, ARestoreNeedsTheSnapshotAndTheEnginesOwnCount) {
  CachedTurn turn = restored;
  turn.source = "live";
  EXPECT_EQ(verdict_of(turn), Verdict::skipped);
  turn = restored;
  turn.cached = 30;
  EXPECT_EQ(verdict_of(turn), Verdict::failed);
  turn.cached.reset();
  EXPECT_THAT(judge("check", turn, near, noise).note, HasSubstr("served cold"));
}

TEST(VerifyJudge, AColdTurnFailsUnlessNothingWasThereToReuse) {
  CachedTurn turn{.source = "live", .cached = 0, .prompt = 1050, .earlier_prompt = 1000};
  EXPECT_EQ(verdict_of(turn), Verdict::failed);
  EXPECT_EQ(verdict_of(turn, near, {.samples = {0.01}}), Verdict::skipped);
  turn.origin = Origin::prefill_ahead;
  EXPECT_EQ(verdict_of(turn), Verdict::skipped);
  turn.miss = "restore_failed";
  EXPECT_EQ(verdict_of(turn), Verdict::failed);
}

TEST(VerifyJudge, ASpliceIsJudgedByItsLengthThenItsTextThenItsLogprobs) {
  EXPECT_EQ(verdict_of(SplicedTurn{100, 101}), Verdict::failed);
  EXPECT_EQ(verdict_of(SplicedTurn{100, 100, false}), Verdict::failed);
  EXPECT_EQ(verdict_of(SplicedTurn{100, 100, true}, Distances{}), Verdict::passed);
  EXPECT_EQ(verdict_of(SplicedTurn{100, 100}, {.turn = 0.5, .other_prompt = 1}), Verdict::failed);
  EXPECT_EQ(verdict_of(SplicedTurn{100, 100}), Verdict::passed);
}

TEST(VerifyJudge, ARightSpliceAloneIsNoPass) {
  const Check splice = judge("splice", SplicedTurn{100, 100, true}, near, noise);
  const Check right = judge("cache", restored, near, noise);
  EXPECT_EQ(overall({splice, judge("cache", restored, {}, noise)}), Verdict::skipped);
  EXPECT_EQ(overall({splice, right}), Verdict::passed);
  EXPECT_EQ(overall({right, judge("splice", SplicedTurn{100, 101}, near, noise)}), Verdict::failed);
}

TEST(VerifyReport, PathsAddressesAndUnknownFlagsAreLeftOut) {
  for (const char* text : {"/home/ann/m.gguf", "gpu1.example.com", "10.0.0.7", "gpu1:50052", "ann@gpu1"})
    EXPECT_EQ(harmless(text), "?");
  for (const char* text : {"NVIDIA H100 80GB HBM3", "b9222-3c585b3", "0.32.0"}) EXPECT_EQ(harmless(text), text);
  EXPECT_EQ(telling_flags({"-ctk", "q8_0", "--lora", "ann", "--swa-full", "-fa", "/home/ann"}),
            "--flash-attn ? --cache-type-k q8_0 --swa-full (1 not shown)");
}

}  // namespace
}  // namespace warmline::verify
