#include <map>
#include <numeric>
#include <random>
#include <set>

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

// Workers whose engines may keep KV beyond the GPU. Conversations have 20,000 tokens of their own.
class Offloaded : public Batching {
 protected:
  static constexpr std::size_t size = 20'000;

  void add_two(const OffloadShape& offload) {
    for (int i = 0; i < 2; ++i) add(shape = {.offload = offload});
  }

  static RouteRequest turn_of(std::uint64_t talk, std::size_t home) {
    RouteRequest request = chat(talk, size, 0);
    request.continues = request.is_counted = true;
    request.affinity = home + 1;
    return request;
  }

  // The engine reports `cached`, and its first token takes `wait`.
  Grant serve(RouteRequest request, std::size_t worker, std::size_t cached, Seconds wait = Seconds(1)) {
    request.only = worker;
    Grant grant = take(request);
    router.prefilled(grant, now += wait);
    router.observe(grant, {.prompt_tokens = size, .cached_tokens = cached}, now);
    router.release(grant, now += Seconds(1));
    return grant;
  }
  void open(std::uint64_t talk, std::size_t worker) { serve(chat(talk, size, 0), worker, 0, Seconds(10)); }

  Choice choice(const RouteRequest& request) { return router.preview(request, now).value(); }
  const Offload& offload(std::size_t worker) { return router.workers()[worker].offload; }

  WorkerShape shape;
};

TEST_F(Offloaded, ATurnTriesItsRestartedWorkerAndTheEnginesCountSaysWhetherItsCacheLasts) {
  add_two({});
  for (std::uint64_t talk = 1; talk <= 4; ++talk) open(talk, 1);
  router.start_worker(1, shape);
  router.observe_event({1, 0}, {.kind = KvEvent::Kind::cleared});
  RouteRequest first = turn_of(1, 1);
  first.blocks = std::make_shared<const std::vector<std::uint64_t>>(grid_hashes(Tokens(size, 7), ""));
  EXPECT_EQ(choice(first).worker, 1);
  EXPECT_EQ(choice(first).plan.source, Source::cold);
  EXPECT_EQ(serve(first, 1, size - 16).loss, Reason::worker_lost);
  EXPECT_TRUE(offload(1).lasts());
  EXPECT_EQ(choice(turn_of(2, 1)).plan.source, Source::snapshot);
  serve(turn_of(2, 1), 1, 0);
  EXPECT_FALSE(offload(1).lasts());
  EXPECT_EQ(choice(turn_of(3, 1)).plan.source, Source::cold);
}

TEST_F(Offloaded, NewWeightsAndAnotherWorkerAtTheSameIndexFindNothing) {
  add_two({.lasts = true, .weights = 1});
  open(1, 0);
  open(2, 1);
  router.start_worker(0, shape);
  EXPECT_EQ(choice(turn_of(1, 0)).cached, size);
  router.start_worker(0, {.offload = OffloadShape{.lasts = true, .weights = 2}});
  EXPECT_EQ(choice(turn_of(1, 0)).estimate.resume, 0);
  EXPECT_EQ(choice(turn_of(1, 0)).plan.loss, Reason::worker_lost);
  router.stop_worker(1);
  router.forget_worker(1);
  router.start_worker(router.add_worker(99), shape);
  EXPECT_EQ(choice(turn_of(2, 1)).estimate.resume, 0);
}

TEST_F(Offloaded, ALostWorkersConversationGoesToOneThatSharesItsCacheAndWeights) {
  add({.offload = OffloadShape{.group = 3, .weights = 8, .chunk = 256}});
  add({.offload = OffloadShape{.group = 5, .chunk = 256}});
  add_two({.group = 3, .chunk = 256});
  open(1, 3);
  EXPECT_EQ(choice(turn_of(1, 3)).worker, 3);
  router.stop_worker(3);
  router.forget_worker(3);
  EXPECT_EQ(choice(turn_of(1, 3)).worker, 2);
  EXPECT_EQ(choice(turn_of(1, 3)).cached, size / 256 * 256);
}

TEST_F(Offloaded, SharingIsLearnedFromAHitOnAnotherWorkersConversation) {
  add_two({});
  add(shape);
  for (std::uint64_t talk = 1; talk <= 3; ++talk) open(talk, 0);
  serve(turn_of(1, 0), 1, 0);
  serve(turn_of(2, 0), 2, size - 100);
  EXPECT_FALSE(offload(1).shares_with(offload(0)));
  EXPECT_TRUE(offload(2).shares_with(offload(0)) && offload(0).shares_with(offload(2)));
  router.set_up(0, false);
  EXPECT_EQ(choice(turn_of(3, 0)).worker, 2);
}

TEST_F(Offloaded, AHitOnACommonSystemPromptShowsNoSharing) {
  add_two({});
  serve(chat(1, 10, size - 10), 0, 0);
  serve(chat(2, 10, size - 10), 1, size - 10);
  EXPECT_EQ(offload(1).group(), 0);
}

TEST_F(Offloaded, TheTimeToReadIsLearnedAndIsNotTakenForPrefill) {
  add_two({.group = 1});
  for (std::uint64_t talk = 1; talk <= 2; ++talk) open(talk, 0);
  const Seconds prefill = router.workers()[1].speeds.prefill.time(0, size);
  serve(chat(3, size, 0), 1, 0, Seconds(10));
  serve(turn_of(1, 0), 1, size - 100, Seconds(4));
  router.set_up(0, false);
  EXPECT_NEAR(choice(turn_of(2, 0)).estimate.work.count(), 4, 0.1);
  EXPECT_NEAR(router.workers()[1].speeds.prefill.time(0, size).count(), prefill.count(), 0.01);
}

TEST_F(Offloaded, ABlockCostsMoreInHostMemoryThanOnTheGpuAndMostOnDisk) {
  const Tokens tokens(size, 7);
  RouteRequest request = chat(1, size, 0);
  request.blocks = std::make_shared<const std::vector<std::uint64_t>>(grid_hashes(tokens, ""));
  for (const std::string_view medium : {"STORAGE", "CPU", "GPU"}) {
    const std::size_t worker = router.workers().size();
    add();
    const auto number = static_cast<std::uint8_t>(std::ranges::find(medium_names, medium) - medium_names.begin());
    router.observe_event({worker, 0}, {.blocks = {1}, .medium = number, .tokens = tokens, .block_size = size});
    EXPECT_EQ(choice(request).worker, worker) << medium;
    EXPECT_EQ(choice(request).cached, size);
    EXPECT_EQ(choice(request).plan.source, medium == "GPU" ? Source::prefix : Source::snapshot);
  }
}

TEST_F(Offloaded, UnderRandomFaultsNothingIsForecastThatOtherWeightsComputed) {
  for (std::uint32_t seed = 0; seed < 10; ++seed) {
    std::mt19937 random(seed);
    add_two({.group = 1});
    const std::size_t first = router.workers().size() - 2;
    std::map<std::size_t, std::uint64_t> weights;
    std::set<std::pair<std::uint64_t, std::uint64_t>> stored;  // conversations, with the weights
    for (int step = 0; step < 200; ++step) {
      const std::size_t worker = first + (random() % 2);
      const std::uint64_t talk = (100 * seed) + 1 + (random() % 8);
      if (random() % 5 == 0) {
        weights[worker] = 2 * (random() % 3);
        router.start_worker(worker, {.offload = OffloadShape{.group = 1, .weights = weights[worker]}});
        continue;
      }
      const bool is_stored = !stored.emplace(talk, weights[worker]).second;
      const Grant grant = serve(chat(talk, size, 0), worker, is_stored ? size - 1 : 0);
      ASSERT_TRUE(is_stored || grant.source == Source::cold) << "seed " << seed << ", step " << step;
    }
  }
}

TEST(BlockIndex, KnowsTheFastestTierOfEachBlockUnderRandomEvents) {
  std::mt19937 random(1);
  const Tokens tokens(32, 7);
  BlockIndex index;
  std::set<std::uint8_t> media;
  for (int step = 0; step < 500; ++step) {
    const auto medium = static_cast<std::uint8_t>(random() % 6);
    const bool stores = random() % 3 == 0;
    index.apply({stores ? KvEvent::Kind::stored : KvEvent::Kind::removed, {1}, medium, {}, tokens, tokens.size()});
    stores ? void(media.insert(medium)) : void(media.erase(medium));
    for (const auto& [tier, last] : {std::pair(Tier::gpu, 0), {Tier::host, 2}, {Tier::disk, 5}})
      ASSERT_EQ(index.held(grid_hashes(tokens, ""), tier), !media.empty() && *media.begin() <= last ? 32 : 0);
  }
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
