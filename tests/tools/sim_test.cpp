#include <numeric>
#include <random>

#include <fmt/format.h>
#include <gmock/gmock.h>

#include "tools/simulate/comparison.hpp"
#include "tools/simulate/replay.hpp"
#include "transcript/json/outline.hpp"

namespace warmline::router::sim {
namespace {

using testing::HasSubstr;

// Conversations that grow turn by turn over one system prompt, and now and then go back a few turns.
Trace chats(std::uint32_t seed, std::size_t conversations) {
  constexpr std::size_t block = 128;
  std::mt19937 random(seed);
  std::vector<TraceEntry> requests;
  std::int64_t hash = 100;
  for (std::size_t talk = 0; talk < conversations; ++talk) {
    std::vector<std::int64_t> blocks{1, 2, 3, 4, 5};
    Seconds time(static_cast<double>(random() % 300));
    for (auto turns = 1 + (random() % 10); turns > 0; --turns) {
      if (random() % 8 == 0) blocks.resize(5 + (random() % (blocks.size() - 4)));
      for (auto added = 1 + (random() % 12); added > 0; --added) blocks.push_back(++hash);
      time += Seconds(static_cast<double>(random() % 60));
      requests.push_back({(blocks.size() * block) + (random() % block), 1 + (random() % 300), blocks, time});
    }
  }
  std::ranges::stable_sort(requests, {}, &TraceEntry::delay);
  return {std::move(requests), block, Conversations::inferred};
}

std::string error_of(std::string_view text) {
  try {
    parse_trace(text, "t.jsonl");
  } catch (const std::runtime_error& error) {
    return error.what();
  }
  return "no error";
}

TEST(Trace, ReadsMooncakeWithABomAndCrlfAndBlankLines) {
  const Trace trace = parse_trace(
      "\xef\xbb\xbf{\"timestamp\":9000,\"input_length\":2000,\"output_length\":5,\"hash_ids\":[0,1,7,8]}\r\n\r\n"
      "{\"timestamp\":1000,\"input_length\":1200,\"output_length\":0,\"hash_ids\":[0,1,2]}\r\n",
      "t");
  ASSERT_EQ(trace.size(), 2);
  EXPECT_EQ(trace[1].delay, Seconds(8));
  EXPECT_EQ(trace.shared(0, 1), 1024);
  EXPECT_EQ(common_prefix(*trace.tokens(0), *trace.tokens(1)), 1024);
  EXPECT_EQ(trace.conversations(), 1);
  EXPECT_DOUBLE_EQ(trace.ceiling(), 1024.0 / 3200);
}

TEST(Trace, WekaHashesAreLocalToTheirConversation) {
  const std::string line = R"({"requests":[{"t":0,"in":130,"out":9,"hash_ids":[1,2],"api_time":2},)"
                           R"({"t":7,"in":200,"out":9,"hash_ids":[1,2,3]}]})";
  const Trace trace = parse_trace(line + "\n" + line, "t");
  EXPECT_EQ(trace.shared(0, 1), 128);
  EXPECT_EQ(trace.shared(0, 2), 0);
  EXPECT_TRUE(trace[1].waits);
  EXPECT_EQ(trace[1].delay, Seconds(5));
}

TEST(Trace, ErrorsNameTheLineAndTheCause) {
  const std::string good = R"({"timestamp":0,"input_length":600,"output_length":1,"hash_ids":[1,2]})"
                           "\n";
  EXPECT_THAT(error_of(" \n"), HasSubstr("no requests"));
  EXPECT_THAT(error_of(good + "{\"timestamp\":"), HasSubstr("t.jsonl:2: "));
  EXPECT_THAT(error_of("[1]"), HasSubstr("t.jsonl:1: expected an object"));
  EXPECT_THAT(error_of(good + R"({"requests":[]})"), HasSubstr("differs"));
  EXPECT_THAT(error_of(R"({"input_length":-1})"), HasSubstr("\"input_length\" must be"));
  EXPECT_THAT(error_of(R"({"input_length":9,"output_length":1,"hash_ids":["a"]})"), HasSubstr("whole numbers"));
  EXPECT_THAT(error_of(R"({"input_length":9,"output_length":1,"hash_ids":[1,2]})"), HasSubstr("too many"));
  EXPECT_THAT(error_of(R"({"input_length":9,"output_length":1,"hash_ids":[]})"), HasSubstr("\"timestamp\""));
}

TEST(Simulator, ChargesPrefillSavesAndRestoresAsWorkedOutByHand) {
  const Trace trace(
      {{4000, 0, {1, 2, 3, 4}, Seconds(0)}, {2000, 0, {5, 6}, Seconds(10)}, {5000, 0, {1, 2, 3, 4, 7}, Seconds(20)}},
      1000, Conversations::inferred);
  const sim::Setup setup{.fleet = {.workers = 1, .slots = 1, .prefill = {1000}, .kv_bytes = 1000, .ssd_speed = {1e7}}};
  for (const auto& [name, result] : compare(trace, setup).policies) {
    EXPECT_NEAR(3 * result.ttft_mean.count(), 4 + (0.4 + 2) + (0.2 + 0.4 + 1), 1e-9) << name;
    EXPECT_DOUBLE_EQ(result.hit_rate, trace.ceiling()) << name;
  }
}

TEST(Simulator, AReplyStallsWhileItsWorkerPrefills) {
  const Trace trace({{1000, 61, {}, Seconds(0)}, {3000, 1, {}, Seconds(1.5)}}, 512, Conversations::inferred);
  const Result result = run_warmline(trace, {.fleet = {.workers = 1, .prefill = {1000}, .ssd_bytes = 0}});
  EXPECT_NEAR(2 * result.latency_mean.count(), (1 + 1 + 3) + 3, 1e-9);
}

TEST(Simulator, ReportsEveryPolicyAtTheAskedLoadAndRepeatsItself) {
  const Trace trace = chats(1, 40);
  sim::Setup setup{.fleet = {.workers = 3, .slots = 2, .prefill = {500}}};
  setup.speed = find_speed(trace, setup, 0.6);
  const Comparison comparison = compare(trace, setup);
  EXPECT_NEAR(comparison.busy, 0.6, 0.03);
  EXPECT_THAT(to_text(comparison), HasSubstr("dynamo-block-cost"));
  const std::string text = to_json(comparison);
  const json::Outline report(text);
  EXPECT_EQ(report["policies"].size(), 7);
  for (const json::Value policy : report["policies"]) {
    EXPECT_LE(policy["hit_rate"].number().value(), trace.ceiling() + 0.01);
    EXPECT_GT(policy["ttft_p90_s"].number().value(), 0);
  }
  const Seconds mean = run_warmline(trace, setup).ttft_mean;
  EXPECT_EQ(comparison.policies.front().second.ttft_mean, mean);
  EXPECT_LT(mean.count(), report["policies"]["round-robin"]["ttft_mean_s"].number().value());
  EXPECT_THROW(compare(trace, setup, {"nonesuch"}), std::runtime_error);
}

TEST(Simulator, OnlyPromptsThatFitNoWorkerFail) {
  const Trace trace = chats(2, 30);
  std::size_t too_long = 0;
  for (RequestId id = 0; id < trace.size(); ++id) too_long += trace[id].input >= 5000 ? 1 : 0;
  ASSERT_GT(too_long, 0);
  EXPECT_EQ(run_warmline(trace, {.fleet = {.workers = 4, .context = {2000, 5000}}}).failed, too_long);
}

// run_warmline throws if a slot is leased twice, a request is lost, or a load count or a pin is leaked.
TEST(Simulator, InvariantsHoldUnderSeededFaults) {
  constexpr std::array<std::uint64_t, 3> disks{0, 400'000'000, 1'000'000'000'000};
  for (std::uint32_t seed = 0; seed < 48; ++seed) {
    SCOPED_TRACE(seed);
    const Trace trace = chats(seed, 40);
    const sim::Setup setup{
        .fleet = {.workers = 2 + (seed % 4),
                  .slots = 1 + (seed / 4 % 3),
                  .prefill = {2000, 300},
                  .context = {0, 6000, 0},
                  .ssd_bytes = disks.at(seed % 3),
                  .shared_ssd = seed % 2 == 0,
                  .self_managed = seed % 7 == 0},
        .speed = seed % 5 == 0 ? 5 : 0.5,
        .seed = seed,
        .faults = {.crash = 0.01, .drain = 0.01, .cancel = 0.05, .damaged_file = 0.1, .whole_worker = 0.02}};
    const Result result = run_warmline(trace, setup);
    EXPECT_EQ(result.served + result.failed, trace.size());
    EXPECT_GT(result.served, 0);
  }
}

TEST(SharedPrefixes, ABusyFleetDoesNotCopyThoseThatPassQuickly) {
  std::vector<TraceEntry> requests;
  for (std::int64_t burst = 0; burst < 40; ++burst) {
    for (std::int64_t talk = 0; talk < 24; ++talk) {
      std::vector<std::int64_t> blocks(34);
      std::iota(blocks.begin(), blocks.end(), burst * 1000);
      std::iota(blocks.begin() + 32, blocks.end(), (burst * 1000) + 100 + (2 * talk));
      requests.push_back({512 * blocks.size(), 100, blocks,
                          Seconds((2.5 * static_cast<double>(burst)) + (static_cast<double>(talk) / 200))});
    }
  }
  const Trace trace(std::move(requests), 512, Conversations::inferred);
  const Comparison run = compare(trace, {.fleet = {.slots = 32, .batching = true}}, {"warmline"});
  EXPECT_GT(run.policies.front().second.hit_rate, 0.95 * trace.ceiling());
}

// Agents of 20 turns that all start within 16 s, and grow to 24,576 tokens each.
Trace agents(std::size_t count) {
  std::string lines;
  for (std::size_t agent = 0; agent < count; ++agent) {
    lines += R"({"requests":[)";
    std::string hashes = "0";
    for (std::size_t turn = 0, blocks = 1; turn < 20; ++turn) {
      for (; blocks < 308 + (4 * turn); ++blocks) hashes += "," + std::to_string(blocks);
      lines += fmt::format(R"({}{{"t":{},"in":{},"out":60,"think_time":{},"hash_ids":[{}]}})", turn == 0 ? "" : ",",
                           2 * turn, 64 * blocks, 1 + (agent % 3), hashes);
    }
    lines += "]}\n";
  }
  return parse_trace(lines, "agents");
}

TEST(WorkingSet, HoldingColdConversationsBackFinishesMoreTurnsAndStarvesNone) {
  const Trace trace = agents(32);
  sim::Setup setup{.fleet = {.workers = 2, .slots = 32, .batching = true, .kv_tokens = 8 * 24'576},
                   .by_throughput = true};
  const Comparison all = compare(trace, setup, {});
  const Result& ours = all.policies.front().second;
  EXPECT_EQ(ours.served, trace.size());
  EXPECT_LT(ours.ttft_max, setup.max_hold + Seconds(60));
  for (const auto& [name, peer] : std::span(all.policies).subspan(1))
    EXPECT_GT(ours.turns_per_minute, 1.5 * peer.turns_per_minute) << name;

  remove_term(setup.terms, "working-set");
  EXPECT_LT(compare(trace, setup, {"warmline"}).policies.front().second.hit_rate, ours.hit_rate - 0.2);
}

}  // namespace
}  // namespace warmline::router::sim
