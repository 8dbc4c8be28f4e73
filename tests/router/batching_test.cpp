#include <map>
#include <numeric>
#include <random>

#include <gmock/gmock.h>

#include "router/router.hpp"

namespace warmline::router {
namespace {

using testing::ElementsAre;

// A turn of conversation `talk`, over a system prompt that all share.
RouteRequest chat(std::uint64_t talk, std::size_t own = 20, std::size_t shared = 4000) {
  return {.scope = {1, 1},
          .estimated_tokens = shared + own,
          .prefixes = {{{9, 9}, shared}, {{1, talk}, shared + own}},
          .conversation = talk,
          .streams = true,
          .may_split = true};
}

class Batching : public testing::Test {
 protected:
  void add(const WorkerShape& shape = {}, const WorkerSettings& settings = {}) {
    router.start_worker(router.add_worker(router.workers().size() + 1, settings), shape);
  }

  // Throws, and so fails the test, unless the request is served at once.
  Grant take(const RouteRequest& request) {
    router.enqueue(request);
    return router.dispatch(now).at(0).second.value();
  }

  // How many of these new conversations each rank gets, while all keep running.
  std::vector<int> deal(std::uint64_t conversations) {
    std::map<CacheId, int> counts;
    for (std::uint64_t talk = 1; talk <= conversations; ++talk) {
      const Grant grant = take(chat(talk));
      router.prefilled(grant, now += Seconds(0.05));
      ++counts[{grant.worker, grant.rank}];
    }
    std::vector<int> out(counts.size());
    std::ranges::transform(counts, out.begin(), [](const auto& entry) { return entry.second; });
    return out;
  }

  static auto about(int count) { return testing::AllOf(testing::Ge(count - 4), testing::Le(count + 4)); }

  Seconds now{1000};
  Catalog catalog{std::chrono::hours(1)};
  Router router{{}, {}, catalog};
};

TEST_F(Batching, ASharedSystemPromptDoesNotDrawAllToOneWorker) {
  for (int i = 0; i < 4; ++i) add();
  EXPECT_THAT(deal(64), ElementsAre(about(16), about(16), about(16), about(16)));
}

TEST_F(Batching, WorkersGetConversationsByTheirWeights) {
  add({}, {.weight = 3});
  add();
  EXPECT_THAT(deal(80), ElementsAre(about(60), about(20)));
}

TEST_F(Batching, EachRankIsACacheOfItsOwn) {
  add({.ranks = 2});
  EXPECT_THAT(deal(40), ElementsAre(about(20), about(20)));
  for (std::uint64_t talk = 100; talk < 104; ++talk) {
    const Grant first = take(chat(talk, 9000));
    router.prefilled(first, now);
    RouteRequest next = chat(talk, 9000);
    next.continues = true;
    EXPECT_EQ(take(next).rank, first.rank);
  }
}

TEST_F(Batching, RequestsOverTheLimitWaitInTheQueue) {
  add({}, {.max_concurrent = 2});
  const Grant first = take(chat(1));
  take(chat(2));
  router.enqueue(chat(3));
  EXPECT_TRUE(router.dispatch(now += Seconds(500)).empty());
  router.release(first, now);
  EXPECT_EQ(router.dispatch(now).size(), 1);
}

TEST_F(Batching, LoadThatOthersSentCounts) {
  add();
  add();
  for (int report = 0; report < 2; ++report) router.observe_load({0, 0}, {.running = 30});
  EXPECT_THAT(deal(10), ElementsAre(10));
  EXPECT_EQ(router.workers()[1].requests, 10);
}

TEST_F(Batching, WhatEventsShowIsNotCountedOnIfBookedRequestsWillPushItOut) {
  add({.kv_tokens = 10'000});
  const Tokens tokens(4000, 7);
  RouteRequest request = chat(1, 4000, 0);
  request.blocks = std::make_shared<const std::vector<std::uint64_t>>(grid_hashes(tokens, ""));
  router.observe_event({}, {.kind = KvEvent::Kind::cleared});
  router.release(take(request), now);
  router.observe_event({}, {.blocks = {1}, .tokens = tokens, .block_size = tokens.size()});
  request.continues = true;
  EXPECT_EQ(router.preview(request, now += Seconds(1)).value().cached, 4000);
  take(chat(2, 9000, 0));
  EXPECT_EQ(router.preview(request, now += Seconds(1)).value().cached, 1000);
}

TEST_F(Batching, OnlyALongPrefillIsSplitAndAPrefillerDecodesOnlyAsALastResort) {
  add({.splits = true}, {.only_prefills = true});
  add({.splits = true});
  const Grant split = take(chat(1, 9000));
  EXPECT_EQ(split.worker, 1);
  ASSERT_EQ(split.prefill.size(), 1);
  EXPECT_EQ(split.prefill[0].worker, 0);
  router.release(split.prefill[0], now);
  router.release(split, now);
  EXPECT_TRUE(take(chat(2, 100)).prefill.empty());
  router.set_up(1, false);
  EXPECT_EQ(take(chat(3)).worker, 0);
}

TEST(BlockIndex, AgreesWithAListOfBlocksUnderRandomEvents) {
  for (std::uint32_t seed = 0; seed < 20; ++seed) {
    std::mt19937 random(seed);
    const std::size_t size = std::size_t{16} << (seed % 3);
    constexpr std::size_t blocks = 6;
    std::vector<Tokens> prompts(4, Tokens(size * blocks));
    for (std::size_t p = 0; p < prompts.size(); ++p) std::iota(prompts[p].begin(), prompts[p].end(), 1000 * p);
    std::vector<std::size_t> held(prompts.size());
    BlockIndex index;
    for (int step = 0; step < 200; ++step) {
      const std::size_t p = random() % prompts.size();
      const std::uint64_t next = (100 * p) + held[p];
      if (random() % 40 == 0) {
        index.apply({.kind = KvEvent::Kind::cleared});
        std::ranges::fill(held, 0);
      } else if (held[p] == blocks || (held[p] > 0 && random() % 3 == 0)) {
        index.apply({.kind = KvEvent::Kind::removed, .blocks = {next - 1}});
        --held[p];
      } else {
        const TokenSpan tokens = TokenSpan(prompts[p]).subspan(held[p] * size, size);
        KvEvent stored{.blocks = {next}, .tokens = {tokens.begin(), tokens.end()}, .block_size = size};
        if (held[p]++ > 0) stored.parent = next - 1;
        index.apply(stored);
      }
      for (std::size_t q = 0; q < prompts.size(); ++q)
        ASSERT_EQ(index.held(grid_hashes(prompts[q], "")), held[q] * size);
    }
  }
}

TEST(BlockIndex, StaysBoundedAndThenKnowsThatItMissesSome) {
  BlockIndex index(100);
  index.apply({.kind = KvEvent::Kind::cleared});
  for (Token block = 0; block < 1000; ++block) {
    index.apply({.blocks = {static_cast<std::uint64_t>(block)}, .tokens = Tokens(16, block), .block_size = 16});
    ASSERT_LE(index.tokens(), 101 * 16);
  }
  EXPECT_FALSE(index.is_complete());
}

}  // namespace
}  // namespace warmline::router
