#include <gmock/gmock.h>

#include "tools/bench/summary.hpp"

namespace warmline::bench {
namespace {

using testing::HasSubstr;
using testing::Not;

const Workload workload{.model = "m", .run_id = "one", .system_bytes = 2000, .message_bytes = 400, .think_s = 1};

Reply call_reply(const char* finish = "tool_calls") {
  return {.content = R"(\nReading.\n)",
          .reasoning = "Hmm.",
          .calls = {{.id = "k9", .name = "read", .arguments = R"({\"path\":\"é😀\",\"limit\":2})"}},
          .finish_reason = finish};
}

std::string second_request(const Workload& of, std::size_t number, const Reply& reply = call_reply()) {
  SimulatedAgent talk(of, number);
  talk.hear(reply);
  return talk.request();
}

Sample turn(std::size_t prompt, std::optional<std::size_t> cached, double wait = 1) {
  return {.first_token_s = wait, .usage = {.prompt = prompt, .cached = cached, .completion = 20}};
}

TEST(BenchWorkload, ASeedGivesTheSameRequestsAndAnotherSeedOthers) {
  Workload other = workload;
  EXPECT_EQ(second_request(workload, 3), second_request(other, 3));
  EXPECT_NE(second_request(workload, 3), second_request(workload, 4));
  other.seed = 2;
  EXPECT_NE(second_request(workload, 3), second_request(other, 3));
}

TEST(BenchWorkload, ConversationsShareASystemPromptAndToolsThatNameTheRun) {
  const std::string body = SimulatedAgent(workload, 5).request();
  const std::string shared = shared_request(workload);
  const json::Outline request(body);
  const std::string system = request["messages"].first()["content"].text();
  EXPECT_EQ(system, json::Outline(shared)["messages"].first()["content"].text());
  EXPECT_TRUE(system.starts_with("Session one."));
  EXPECT_NEAR(static_cast<double>(system.size()), 2000, 100);
  EXPECT_THAT(std::string(request["tools"].raw()), HasSubstr("session one"));
}

TEST(BenchWorkload, AResultAnswersTheCallAsItIsReplayed) {
  for (std::size_t number = 0; number < 16; ++number) {
    const std::string body = second_request(workload, number);
    const json::Outline request(body);
    std::vector<json::Value> messages;
    for (const json::Value message : request["messages"]) messages.push_back(message);
    EXPECT_EQ(messages.at(3)["tool_call_id"].text(), messages.at(2)["tool_calls"].first()["id"].text());
  }
}

TEST(BenchWorkload, ACallThatWasCutShortIsNotReplayed) {
  EXPECT_THAT(second_request(workload, 0, call_reply("length")), Not(HasSubstr("tool_call")));
}

TEST(BenchWorkload, WithoutDriftAReplyIsReplayedAsItCame) {
  Workload exact = workload;
  exact.drift = false;
  for (std::size_t number = 0; number < 16; ++number)
    EXPECT_THAT(second_request(exact, number), HasSubstr(call_reply().message()));
}

TEST(BenchDrift, EachHabitRespellsItsPart) {
  const Drift all{true, true, true, true, true, true};
  const Reply replayed = all.replay(call_reply());
  EXPECT_EQ(replayed.content, "Reading.");
  EXPECT_EQ(replayed.reasoning, "");
  EXPECT_NE(replayed.calls.at(0).id, "k9");
  EXPECT_EQ(replayed.calls.at(0).arguments, R"({\"limit\": 2, \"path\": \"\\u00e9\\ud83d\\ude00\"})");
  EXPECT_EQ(all.spell(R"(["é東"])"), R"(["\u00e9\u6771"])");
}

TEST(BenchSummary, TheSystemPromptIsNewOnceAndRepliesNever) {
  const bench::Run run{.conversations = {{turn(1100, 0), turn(1200, 1119)}, {turn(1050, 0), turn(1100, 0)}},
                       .shared = {.prompt = 1000}};
  const Summary summary = summarize(run);
  EXPECT_EQ(summary.new_tokens, 1100 + 80 + 50 + 30);
  EXPECT_EQ(summary.prefilled_tokens, 1100 + 81 + 1050 + 1100);
  EXPECT_THAT(to_text(workload, run), HasSubstr("3,331 tokens, as the replies report it"));
}

TEST(BenchSummary, DroppedReasoningLeavesTheNewTokensAloneWhetherOrNotItIsPutBack) {
  Sample thoughtful = turn(100, 0);
  thoughtful.dropped = 0.5;
  EXPECT_EQ(summarize({.conversations = {{thoughtful, turn(150, 119)}}}).new_tokens, 130U);
  EXPECT_EQ(summarize({.conversations = {{thoughtful, turn(140, 100)}}}).new_tokens, 130U);
}

TEST(BenchSummary, OneMissingCountMakesTheSumUnknown) {
  const bench::Run run{.conversations = {{turn(100, 0), turn(200, std::nullopt)}}};
  EXPECT_EQ(summarize(run).prefilled_tokens, std::nullopt);
  EXPECT_EQ(summarize(run).new_tokens, 180U);
  EXPECT_THAT(to_json(workload, run), HasSubstr(R"("prefilled_tokens":null)"));
}

TEST(BenchSummary, PercentilesAreByRankAndLeaveFailedTurnsOut) {
  bench::Run run{.conversations = {{}, {{.error = "HTTP 500"}}}};
  for (int wait = 20; wait > 0; --wait) run.conversations[0].push_back(turn(100, 0, wait));
  const Summary summary = summarize(run);
  EXPECT_EQ(summary.first_token_p50_s, 10);
  EXPECT_EQ(summary.first_token_p95_s, 19);
  EXPECT_EQ(summary.errors.size(), 1U);
}

}  // namespace
}  // namespace warmline::bench
