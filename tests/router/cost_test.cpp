#include <map>

#include <gtest/gtest.h>

#include "router/router.hpp"
#include "tests/router/token_runs.hpp"

namespace warmline::router {
namespace {

constexpr Key tenant{1, 1};
constexpr Key weights{2, 2};

RouteRequest request_for(std::initializer_list<std::pair<Token, std::size_t>> runs) {
  RouteRequest request{.scope = tenant, .prompt = {.tokens = runs_of(runs)}};
  request.prompt.history_end = request.prompt.size();
  PrefixKey prefix;
  for (const auto& [token, count] : runs) {
    prefix = {{1, (prefix.key.low * 1000) + static_cast<std::uint64_t>(token)}, prefix.tokens + count};
    request.prefixes.push_back(prefix);
  }
  return request;
}

RouteRequest opening(Token talk, std::size_t block = 3000) {
  RouteRequest request = request_for({{1, block}, {talk, 100}});
  request.block_end = block;
  return request;
}

class Cost : public testing::Test {
 protected:
  void add_workers(std::size_t count, const WorkerShape& shape) {
    while (count-- > 0) router.start_worker(router.add_worker(router.workers().size() + 1), shape);
  }

  // Throws, and so fails the test, unless the request is served at once.
  Grant take(const RouteRequest& request) {
    router.enqueue(request);
    return router.dispatch(now).at(0).second.value();
  }

  Grant turn(const RouteRequest& request, const Observation& seen = {}) {
    Grant grant = take(request);
    router.prefilled(grant, now);
    router.observe(grant, seen, now);
    router.release(grant, now += Seconds(3));
    now += Seconds(3);
    return grant;
  }

  void save(std::initializer_list<std::pair<Token, std::size_t>> runs) {
    const SharedTokens tokens = runs_of(runs);
    catalog.add({.key = {3, 3},
                 .scope = tenant,
                 .identity = weights,
                 .tokens = tokens,
                 .position = tokens->size(),
                 .used = now},
                {});
  }

  static std::pair<std::size_t, std::size_t> place_of(const Grant& grant) {
    return {grant.worker, grant.slot.value().index};
  }

  Seconds now{1000};
  Catalog catalog{std::chrono::hours(1)};
  Router router{{}, {}, catalog};
};

TEST_F(Cost, ConversationsThatShareASystemPromptEachKeepTheirOwnSlot) {
  add_workers(2, {.slots = 2});
  std::map<std::pair<std::size_t, std::size_t>, Token> homes;
  for (const Token talk : {2, 3, 4, 5}) homes[place_of(turn(request_for({{1, 600}, {talk, 40}})))] = talk;
  ASSERT_EQ(homes.size(), 4);
  for (const auto& [home, talk] : homes) EXPECT_EQ(place_of(turn(request_for({{1, 600}, {talk, 90}}))), home);
}

TEST_F(Cost, ASideRequestSparesTheLongConversationWhoseSystemPromptItShares) {
  add_workers(2, {.slots = 1, .identity = weights});
  const std::size_t home = turn(request_for({{1, 15'000}, {2, 60'000}})).worker;
  turn(request_for({{3, 2000}}));
  EXPECT_NE(turn(request_for({{1, 15'000}, {4, 100}})).worker, home);
}

TEST_F(Cost, ASideRequestWaitsForAShortReplyToSpareALongConversation) {
  add_workers(1, {.slots = 2});
  turn(request_for({{1, 100'000}}));
  const Grant brief = take(request_for({{2, 200}}));
  router.enqueue(request_for({{3, 200}}));
  EXPECT_TRUE(router.dispatch(now).empty());
  router.release(brief, now);
  EXPECT_EQ(place_of(router.dispatch(now).at(0).second.value()), place_of(brief));
}

TEST_F(Cost, AnEvictionSavesOnlyIfThatIsQuickerThanPrefillingWhatIsUnsaved) {
  add_workers(1, {.slots = 1, .identity = weights});
  save({{1, 50'000}});
  router.observe_save(0, {50'000, Seconds(2)});
  router.observe_file(0, {50'000, Seconds(3.5)});  // a slow read says nothing of saves
  for (const auto& [tail, pays] : {std::pair<std::size_t, bool>(2000, false), {30'000, true}}) {
    const RouteRequest request = request_for({{1, 50'000}, {2, tail}});
    const Grant grant = take(request);
    router.observe(
        grant, {.prompt_tokens = request.length(), .prefill = Timed{tail, Seconds(static_cast<double>(tail) / 5000)}},
        now);
    Frontier frontier{.scope = tenant};
    frontier.started(request.prompt);
    frontier.answered(request.prompt, request.length(), 1);
    router.update(grant, frontier, Phase::serving);
    router.release(grant, now += Seconds(3));
    EXPECT_EQ(router.preview(request_for({{3, 500}}), now + Seconds(3)).value().plan.save.has_value(), pays);
  }
}

TEST_F(Cost, AForkWaitsForTheSlotThatHasItsHistoryButNotForLongerThanThatIsWorth) {
  add_workers(1, {.slots = 3, .identity = weights});
  const auto fork = [](Token brief) {
    RouteRequest request = request_for({{1, 40'000}, {brief, 100}});
    request.continues = true;
    return request;
  };
  turn(request_for({{1, 40'000}}));
  const Grant first = take(fork(2));
  router.prefilled(first, now);
  router.enqueue(fork(3));
  EXPECT_TRUE(router.dispatch(now).empty());
  router.release(first, now += Seconds(3));
  const Grant second = router.dispatch(now).at(0).second.value();
  EXPECT_EQ(second.slot->plan.resume, 40'000);
  router.prefilled(second, now);
  router.enqueue(fork(4));
  EXPECT_TRUE(router.dispatch(now).empty());
  EXPECT_EQ(router.dispatch(now + Seconds(41)).at(0).second->source, Source::cold);
}

TEST_F(Cost, ATurnWaitsForItsSlotToBeTended) {
  add_workers(2, {.slots = 1});
  const Grant first = take(request_for({{1, 300}}));
  router.update(first, router.workers()[first.worker].slots[0].frontier, Phase::upkeep);
  router.enqueue(request_for({{1, 400}}));
  EXPECT_TRUE(router.dispatch(now).empty());
  EXPECT_FALSE(router.is_wanted(first));
  router.release(first, now);
  EXPECT_EQ(router.dispatch(now).at(0).second->source, Source::live);
}

TEST_F(Cost, OnlyALongTurnWaitsForItsBusySlotAndNotForEver) {
  add_workers(4, {.slots = 1});
  router.prefilled(take(request_for({{1, 200}})), now);
  EXPECT_EQ(take(request_for({{1, 300}})).loss, Reason::slot_busy);
  router.prefilled(take(request_for({{2, 20'000}})), now);
  router.enqueue(request_for({{2, 20'100}}));
  EXPECT_TRUE(router.dispatch(now).empty());
  EXPECT_EQ(router.dispatch(now + std::chrono::minutes(3)).at(0).second->loss, Reason::slot_busy);
}

TEST_F(Cost, ABurstIsSpreadBecauseLoadIsBookedAtDispatch) {
  add_workers(2, {.slots = 4});
  const std::size_t occupied = take(request_for({{1, 60'000}})).worker;
  for (const Token talk : {2, 3, 4}) EXPECT_NE(take(request_for({{talk, 500}})).worker, occupied);
}

TEST_F(Cost, TheWorkerThatProvedFasterGetsTheLongPrompt) {
  add_workers(2, {.slots = 2});
  for (const std::size_t worker : {0U, 1U}) {
    RouteRequest request = request_for({{static_cast<Token>(worker + 1), 1000}});
    request.avoid = {1 - worker};
    turn(request, {.prompt_tokens = 1000, .prefill = Timed{1000, Seconds(worker == 0 ? 10 : 0.1)}});
  }
  EXPECT_EQ(take(request_for({{5, 30'000}})).worker, 1);
}

TEST_F(Cost, ShortWorkOvertakesLongWorkButNotForEver) {
  add_workers(1, {.slots = 1});
  Grant running = take(request_for({{1, 100}}));
  const Ticket large = router.enqueue(request_for({{2, 200'000}}));
  Token overtaken = 0;
  for (Ticket served = 0; served != large && overtaken < 100; ++overtaken) {
    router.enqueue(request_for({{overtaken + 3, 100}}));
    EXPECT_TRUE(router.dispatch(now).empty());
    router.release(running, now += Seconds(10));
    const auto next = router.dispatch(now += Seconds(2)).at(0);
    served = next.first;
    running = next.second.value();
  }
  EXPECT_EQ(overtaken, 16) << "it yields for 180 s, and then is served";
}

TEST_F(Cost, ASlotIsLeftToAnAgentThatComesStraightBackButNotForEver) {
  add_workers(1, {.slots = 1});
  RouteRequest agent = request_for({{1, 20'000}});
  agent.affinity = 1;
  agent.continues = true;
  const auto step = [&] {
    const Grant grant = take(agent);
    router.release(grant, now += Seconds(2));
  };
  for (int round = 0; round < 100; ++round) step();
  const Ticket other = router.enqueue(request_for({{2, 100}}));
  EXPECT_TRUE(router.dispatch(now).empty());
  for (int round = 0; round < 15; ++round) step();
  EXPECT_EQ(router.dispatch(now).at(0).first, other);
}

TEST_F(Cost, OfABurstOnANewSystemPromptOnlyOnePrefillsItAndNoneWaitsForEver) {
  add_workers(2, {.slots = 2, .identity = weights});
  EXPECT_EQ(take(opening(3)).slot->plan.marks, (std::vector<Mark>{{3000, MarkKind::shared_block}}));
  router.enqueue(opening(4));
  EXPECT_TRUE(router.dispatch(now).empty());
  EXPECT_EQ(router.dispatch(now + std::chrono::minutes(1)).at(0).second->source, Source::cold);
  router.enqueue(opening(5));
  EXPECT_TRUE(router.dispatch(now).empty());
  save({{1, 3000}});
  EXPECT_EQ(router.dispatch(now).at(0).second->source, Source::snapshot);
}

TEST_F(Cost, NoRequestWaitsForABlockWhoseSaveHasFailedOrWouldTakeTooLong) {
  add_workers(1, {.slots = 3, .identity = weights});
  router.set_terms({.holding = false});
  router.prefilled(take(opening(2)), now);
  const Grant second = take(opening(3));
  EXPECT_EQ(second.source, Source::cold);
  router.observe(second, {.prompt_tokens = 3000, .prefill = Timed{3000, Seconds(1000)}}, now);
  router.enqueue(opening(4));
  EXPECT_EQ(router.dispatch(now).size(), 1);
}

TEST_F(Cost, WithoutAnotherEmptySlotABlockIsSavedByTheSecondToBringIt) {
  add_workers(2, {.slots = 1, .identity = weights});
  turn(request_for({{9, 100}}));
  const Grant first = take(opening(2));
  EXPECT_TRUE(first.slot->plan.marks.empty());
  EXPECT_EQ(take(opening(3)).slot->plan.marks, (std::vector<Mark>{{3000, MarkKind::shared_block}}));
}

TEST_F(Cost, ANewBlockIsNotSavedOnSpeculationWhereFilesAreSlow) {
  add_workers(1, {.slots = 2, .identity = weights});
  router.observe_file(0, {1000, Seconds(100)});
  EXPECT_TRUE(take(opening(2)).slot->plan.marks.empty());
}

TEST_F(Cost, AFewTokensAreRestoredOnlyOnASlowEngine) {
  add_workers(1, {.slots = 1, .identity = weights});
  save({{1, 600}, {2, 50}});
  const RouteRequest next = request_for({{1, 600}, {2, 50}, {3, 40}});
  turn(request_for({{1, 600}, {4, 50}}));
  EXPECT_EQ(router.preview(next, now)->plan.resume, 600);
  turn(request_for({{1, 600}, {4, 150}}), {.prompt_tokens = 750, .prefill = Timed{100, Seconds(2)}});
  EXPECT_EQ(router.preview(next, now)->plan.resume, 650);
}

TEST_F(Cost, ASelfManagedWorkerDrawsItsPrefixesUntilItRestarts) {
  add_workers(3, {});
  const std::size_t holder = turn(request_for({{1, 5000}, {2, 100}})).worker;
  const Grant second = turn(request_for({{1, 5000}, {3, 100}}));
  EXPECT_EQ(second.worker, holder);
  EXPECT_EQ(second.source, Source::prefix);
  router.start_worker(holder, {});
  EXPECT_EQ(turn(request_for({{1, 5000}, {4, 100}})).source, Source::cold);
}

TEST_F(Cost, TheIndexAloneSendsAConversationHomeToASelfManagedWorker) {
  add_workers(3, {});
  const RouteRequest request{.scope = tenant, .affinity = 2, .continues = true};
  for (int running = 0; running < 2; ++running) {
    const Grant grant = take(request);
    EXPECT_EQ(grant.worker, 1);
    EXPECT_EQ(grant.source, Source::live);
  }
  router.set_up(1, false);
  EXPECT_EQ(take(request).loss, Reason::worker_lost);
}

TEST_F(Cost, ReportedMissesLowerTheForecastAndMissingUsageDoesNot) {
  add_workers(1, {});
  const RouteRequest request = request_for({{1, 20'000}, {2, 100}});
  for (int round = 0; round < 10; ++round) turn(request, {.prompt_tokens = 20'100});
  EXPECT_LT(router.preview(request, now)->estimate.work, Seconds(0.1));
  for (int round = 0; round < 10; ++round) turn(request, {.prompt_tokens = 20'100, .cached_tokens = 0});
  EXPECT_GT(router.preview(request, now)->estimate.work, Seconds(5));
}

class Agents : public Cost {
 protected:
  static RouteRequest turn_of(Token talk, std::size_t tokens, std::optional<std::size_t> home = {}) {
    RouteRequest request = request_for({{talk, tokens}});
    request.conversation = static_cast<std::uint64_t>(talk);
    request.streams = true;
    request.continues = home.has_value();
    request.affinity = home ? *home + 1 : 0;
    return request;
  }

  // A conversation that goes on for many turns on one worker, and is then between two of them.
  void settle(Token talk, std::size_t worker) {
    RouteRequest request = turn_of(talk, 100, worker);
    request.only = worker;
    for (int round = 0; round < 20; ++round) router.release(take(request), now);
  }

  void time_prefill(std::size_t worker, Seconds per_thousand) {
    RouteRequest request = request_for({{99, 1000}});
    request.only = worker;
    const Grant grant = take(request);
    router.observe(grant, {.prompt_tokens = 1000, .prefill = Timed{1000, per_thousand}}, now);
    router.release(grant, now);
  }
};

TEST_F(Agents, ALongPrefillAvoidsTheWorkerWhereItWouldStallConversations) {
  add_workers(2, {});
  time_prefill(0, Seconds(0.2));
  time_prefill(1, Seconds(0.25));
  for (const Token talk : {1, 2, 3, 4}) settle(talk, 0);
  EXPECT_EQ(router.preview(turn_of(5, 100'000), now).value().worker, 1);
  router.set_terms({.stalling = 0});
  EXPECT_EQ(router.preview(turn_of(5, 100'000), now).value().worker, 0);
}

TEST_F(Agents, AFastWorkerGetsNoMoreConversationsThanItsSlotsCanServeButKeepsItsOwn) {
  add_workers(2, {.slots = 1, .identity = weights});
  router.set_terms({.stalling = 0, .crowding = 0, .lingering = false});
  time_prefill(0, Seconds(0.1));
  time_prefill(1, Seconds(0.2));
  EXPECT_EQ(router.preview(turn_of(9, 10'000), now).value().worker, 0);
  for (const Token talk : {1, 2, 3, 4}) settle(talk, 0);
  EXPECT_EQ(router.preview(turn_of(9, 10'000), now).value().worker, 1);
  EXPECT_EQ(router.preview(turn_of(1, 10'000, 0), now).value().worker, 0);
}

TEST_F(Agents, OverdueLongPrefillsGoOneAtATimeAndNoneIsHeldForEver) {
  add_workers(1, {.slots = 8});
  const Grant giant = take(turn_of(1, 1'000'000));
  for (const Token talk : {2, 3, 4}) router.enqueue(turn_of(talk, 500'000));
  EXPECT_TRUE(router.dispatch(now).empty());
  EXPECT_TRUE(router.dispatch(now += Seconds(150)).empty());
  router.prefilled(giant, now);
  EXPECT_EQ(router.dispatch(now).size(), 1);
  EXPECT_EQ(router.dispatch(now += Seconds(150)).size(), 2);
}

TEST_F(Agents, TheWaitForASlotLeavesOutThePrefillsThatStalledEarlierReplies) {
  add_workers(1, {.slots = 2});
  const Grant reply = take(turn_of(1, 100));
  router.prefilled(reply, now);
  router.prefilled(take(turn_of(2, 100'000)), now + Seconds(40));
  router.release(reply, now += Seconds(43));
  const WorkerState& worker = router.workers()[0];
  const CostTerms terms;
  const Arrivals arrivals;
  EXPECT_NEAR(Prices(worker, 0, terms, arrivals, now).wait(1, now).count(), 2 * 3, 0.01);
}

// At the speeds of an 8B model on an H100, with 128 KiB of KV for each token.
class FastPrefill : public Cost {
 protected:
  static constexpr std::size_t length = 32'100;

  void SetUp() override {
    add_workers(1, {.slots = 1, .identity = weights});
    serve(1, Seconds(2.4));
    router.observe_save(0, {length, Seconds(1.6)});
    const SharedTokens tokens = runs_of({{2, length}});
    catalog.add({.key = {3, 3},
                 .scope = tenant,
                 .identity = weights,
                 .tokens = tokens,
                 .position = length,
                 .bytes = length << 17U,
                 .used = now},
                {});
  }

  void serve(Token talk, Seconds prefill, std::size_t fresh = length) {
    const RouteRequest request = request_for({{talk, length}});
    const Grant grant = take(request);
    router.observe(grant, {.prompt_tokens = length, .prefill = Timed{fresh, prefill}}, now);
    Frontier frontier{.scope = tenant};
    frontier.started(request.prompt);
    frontier.answered(request.prompt, length, 1);
    router.update(grant, frontier, Phase::serving);
    router.release(grant, now);
  }

  static RouteRequest returning() { return request_for({{2, length}, {3, 120}}); }
  Plan plan() { return router.preview(returning(), now).value().plan; }
  bool saves(Seconds when, bool leaving = false) {
    const std::vector<Grant> work = router.upkeep(when, leaving);
    for (const Grant& grant : work) router.release(grant, when);
    return !work.empty() && work.front().slot.value().plan.save;
  }
};

TEST_F(FastPrefill, ARestoreThatProvedSlowerThanAPrefillIsNeitherMadeNorReadAhead) {
  EXPECT_EQ(plan().source, Source::snapshot);
  EXPECT_NE(router.likely_restore(returning(), now), nullptr);
  router.observe_file(0, {length, Seconds(3.3)});
  EXPECT_EQ(plan().source, Source::cold);
  EXPECT_EQ(router.likely_restore(returning(), now), nullptr);
}

TEST_F(FastPrefill, TheFixedCostOfShortTurnsDoesNotMakePrefillLookSlow) {
  router.observe_file(0, {length, Seconds(3.3)});
  for (int round = 0; round < 300; ++round) serve(1, Seconds(0.05), 120);
  EXPECT_EQ(plan().source, Source::cold);
}

TEST_F(FastPrefill, NoTurnWaitsForASaveThatCannotPay) {
  EXPECT_FALSE(plan().save);
  EXPECT_FALSE(saves(now));
  EXPECT_TRUE(saves(now += std::chrono::minutes(3))) << "nobody waits, and a restore may be quick enough";
  router.observe_file(0, {length, Seconds(3.3)});
  serve(4, Seconds(2.4));
  EXPECT_FALSE(saves(now += std::chrono::minutes(3)));
  RouteRequest marked = request_for({{4, length / 2}, {5, 100}});
  marked.block_end = length / 2;
  EXPECT_TRUE(router.preview(marked, now).value().plan.marks.empty());
  serve(5, Seconds(2.4));
  EXPECT_TRUE(saves(now, true));
}

TEST_F(FastPrefill, SnapshotsAreUsedAgainWhenPrefillTurnsSlow) {
  router.observe_file(0, {length, Seconds(3.3)});
  serve(4, Seconds(20));
  EXPECT_EQ(plan().source, Source::snapshot);
  EXPECT_TRUE(plan().save);
  EXPECT_TRUE(saves(now));
}

TEST_F(FastPrefill, ARestoreIsTriedAgainNowAndThenAndOneQuickOneIsBelieved) {
  router.observe_file(0, {length, Seconds(5.3)});
  Token prefills = 0;
  for (; !plan().restore && prefills < 100; ++prefills) serve(prefills + 4, Seconds(2.4));
  EXPECT_EQ(prefills, 61) << "until the loss is 2% of the time in prefills";
  router.observe_file(0, {length, Seconds(1.5)});
  EXPECT_EQ(plan().source, Source::snapshot);
}

TEST(PrefillCurve, LearnsThatLateTokensCostMore) {
  PrefillCurve curve;
  for (int round = 0; round < 5; ++round) {
    curve.add(0, 2000, Seconds(1));
    curve.add(50'000, 52'000, Seconds(4));
    curve.add(0, 5, Seconds(60));
  }
  EXPECT_NEAR(curve.time(500, 1500).count(), 0.5, 0.01);
  EXPECT_NEAR(curve.time(200'000, 201'000).count(), 2, 0.01);
}

TEST(Workload, WorkThatEndsEarlyBringsLaterWorkForward) {
  Workload workload;
  workload.book(1, {.work = Seconds(10)}, Seconds(0));
  workload.book(2, {.work = Seconds(5)}, Seconds(0));
  EXPECT_EQ(workload.backlog(Seconds(1)), Seconds(14));
  workload.prefilled(1, Seconds(2));
  EXPECT_EQ(workload.backlog(Seconds(2)), Seconds(5));
  workload.close(2, Seconds(3));
  EXPECT_EQ(workload.backlog(Seconds(3)), Seconds(0));
}

TEST(CacheModel, StaysBoundedAndKeepsWhatIsInUse) {
  CacheModel model(100);
  const std::array popular{PrefixKey{{1, 0}, 500}};
  for (std::uint64_t other = 1; other < 1000; ++other) {
    if (other % 20 == 1) model.served({0, 0}, {popular});
    model.served({1, 0}, {std::array{PrefixKey{{1, other}, 500}}, 500});
  }
  EXPECT_LE(model.size(), 100);
  EXPECT_EQ(model.holdings(popular, false).caches.at(0).tokens, 500);
}

}  // namespace
}  // namespace warmline::router
