// What must hold under any placement policy.
#include <map>
#include <random>
#include <set>

#include <gtest/gtest.h>

#include "router/router.hpp"
#include "tests/router/token_runs.hpp"

namespace warmline::router {
namespace {

constexpr Key tenant{1, 1};
constexpr Key weights{2, 2};

RouteRequest request_for(const SharedTokens& tokens, Key scope = tenant) {
  return {.scope = scope, .prompt = {.tokens = tokens, .history_end = tokens->size() - 1}};
}

RouteRequest opening(Token conversation) { return request_for(runs_of({{conversation, 2000}})); }
RouteRequest sequel(Token conversation) { return request_for(runs_of({{conversation, 2000}, {0, 100}})); }

class Leasing : public testing::Test {
 protected:
  void add_worker(const WorkerShape& shape) {
    router.start_worker(router.add_worker(router.workers().size() + 1), shape);
  }

  // Throws, and so fails the test, unless the request is served at once.
  Grant take(const RouteRequest& request) {
    router.enqueue(request);
    return router.dispatch(now).at(0).second.value();
  }

  void finish(const Grant& grant, const RouteRequest& request) {
    if (grant.slot) {
      Frontier frontier{.scope = request.scope};
      frontier.started(request.prompt);
      frontier.answered(request.prompt, request.prompt.size(), 1);
      router.update(grant, frontier, Phase::serving);
    }
    router.release(grant, now);
  }

  Grant turn(const RouteRequest& request) {
    Grant grant = take(request);
    finish(grant, request);
    return grant;
  }

  static std::pair<std::size_t, std::size_t> place_of(const Grant& grant) {
    return {grant.worker, grant.slot.value().index};
  }

  const Seconds now{1000};
  Catalog catalog{std::chrono::hours(1)};
  Router router{{}, {}, catalog};
};

TEST_F(Leasing, ARequestForSeveralChoicesKeepsItsSlotAndVoidsOnlyThoseThatItTook) {
  add_worker({.slots = 3});
  const auto own = place_of(turn(opening(1)));
  const auto spared = place_of(turn(opening(2)));
  const Grant busy = take(opening(3));
  RouteRequest several = sequel(1);
  several.whole_worker = true;
  router.enqueue(several);
  EXPECT_TRUE(router.dispatch(now).empty());
  finish(busy, opening(3));

  Grant grant = router.dispatch(now).at(0).second.value();
  EXPECT_EQ(place_of(grant), own);
  router.enqueue(sequel(2));
  EXPECT_TRUE(router.dispatch(now).empty());
  grant.spared = {spared.second};
  finish(grant, several);
  EXPECT_EQ(router.dispatch(now).at(0).second.value().source, Source::live);
  EXPECT_EQ(router.workers()[0].slots[own.second].frontier.size(), 2100U);
  EXPECT_EQ(router.workers()[0].slots[busy.slot.value().index].frontier.size(), 0U);
}

TEST_F(Leasing, ASlidWindowGoesToItsSlotOnlyIfTheEngineShifts) {
  add_worker({.slots = 2, .shifts = true});
  const auto own = place_of(turn(request_for(runs_of({{9, 5}, {1, 500}, {2, 500}}))));
  RouteRequest slid = request_for(runs_of({{9, 5}, {2, 500}, {3, 500}}));
  EXPECT_EQ(router.preview(slid, now).value().slot, own.second);
  EXPECT_TRUE(router.preview(slid, now).value().plan.shifts);
  slid.shifts = false;
  EXPECT_NE(router.preview(slid, now).value().slot, own.second);
}

TEST_F(Leasing, AShiftedStateIsNotSavedUntilTheShiftedTokensAreGone) {
  const SharedTokens tokens = runs_of({{1, 2000}});
  Frontier frontier{.scope = tenant};
  frontier.started({.tokens = tokens});
  frontier.answered({.tokens = tokens, .history_end = 1999}, 2000, 1);
  const auto is_saved = [&] { return save_point(frontier, {}, {}, Rewind::free).has_value(); };
  frontier.reused(1500, 600, false);
  EXPECT_FALSE(is_saved());
  frontier.reused(601, SIZE_MAX, false);
  EXPECT_FALSE(is_saved());
  frontier.reused(600, SIZE_MAX, false);
  EXPECT_TRUE(is_saved());
}

TEST_F(Leasing, AnEngineThatHasSleptOnceIsSavedBeforeItSleepsAgain) {
  add_worker({.slots = 1, .identity = weights});
  const auto saves_after = [&](Seconds idle) {
    bool saves = false;
    for (const Grant& grant : router.upkeep(now + idle, false)) {
      saves = saves || grant.slot.value().plan.save;
      router.release(grant, now + idle);
    }
    return saves;
  };
  turn(opening(1));
  EXPECT_FALSE(saves_after(Seconds(20)));
  router.note_asleep(0, now + Seconds(30));
  EXPECT_EQ(turn(sequel(1)).source, Source::cold);
  EXPECT_TRUE(saves_after(Seconds(20)));
}

TEST_F(Leasing, InterleavedConversationsEachReturnToTheirOwnSlot) {
  add_worker({.slots = 2});
  add_worker({.slots = 2, .rewind = Rewind::checkpoints});
  std::map<Token, std::pair<std::size_t, std::size_t>> homes;
  for (const Token conversation : {1, 2, 3, 4}) homes[conversation] = place_of(turn(opening(conversation)));
  for (const Token conversation : {3, 1, 4, 2}) {
    const Grant grant = turn(sequel(conversation));
    EXPECT_EQ(place_of(grant), homes[conversation]);
    EXPECT_EQ(grant.source, Source::live);
    EXPECT_EQ(grant.slot->plan.resume, 2000);
    EXPECT_FALSE(grant.slot->plan.clear);
  }
}

TEST_F(Leasing, AWorkerThatJoinedAgainIsStillTheHomeOfItsConversations) {
  add_worker({});
  router.stop_worker(0);
  router.start_worker(router.add_worker(1), {});
  EXPECT_EQ(find_worker(router.workers(), 1), &router.workers()[1]);
  EXPECT_EQ(find_worker(router.workers(), 2), nullptr);
}

TEST_F(Leasing, AnotherTenantReusesNothingAndGetsAClearedSlot) {
  add_worker({.slots = 1});
  turn(opening(1));
  const Plan plan = take(request_for(sequel(1).prompt.tokens, {7, 7})).slot->plan;
  EXPECT_EQ(plan.resume, 0);
  EXPECT_TRUE(plan.clear);
}

TEST_F(Leasing, RequestsQueueUntilASlotIsFreeAndMayLeave) {
  add_worker({.slots = 1});
  const Grant first = take(opening(1));
  const Ticket impatient = router.enqueue(opening(2));
  const Ticket second = router.enqueue(opening(3));
  router.enqueue(opening(4));
  EXPECT_TRUE(router.dispatch(now).empty());
  router.cancel(impatient);
  finish(first, opening(1));
  const auto served = router.dispatch(now);
  ASSERT_EQ(served.size(), 1);
  EXPECT_EQ(served[0].first, second);
  EXPECT_EQ(router.queued(), 1);
}

TEST_F(Leasing, ARequestThatNoWorkerCanServeLeavesTheQueueWithoutAGrant) {
  add_worker({.slots = 1, .context = 2050});
  EXPECT_FALSE(router.can_serve(sequel(1)));
  take(opening(1));
  router.enqueue(opening(2));
  router.set_up(0, false);
  const auto served = router.dispatch(now);
  ASSERT_EQ(served.size(), 1);
  EXPECT_FALSE(served[0].second);
}

TEST_F(Leasing, ARestartVoidsFrontiersAndTheLeasesOnThem) {
  add_worker({.slots = 1});
  turn(opening(1));
  const Grant stale = take(sequel(1));
  router.start_worker(0, {.slots = 1});
  const Grant fresh = take(sequel(1));
  EXPECT_EQ(fresh.source, Source::cold);
  EXPECT_EQ(fresh.slot->plan.resume, 0);
  finish(stale, sequel(1));
  router.enqueue(opening(2));
  EXPECT_TRUE(router.dispatch(now).empty());
}

TEST_F(Leasing, AConversationLeavesALostWorkerAndSaysSo) {
  add_worker({.slots = 1});
  add_worker({.slots = 1});
  const std::size_t home = turn(opening(1)).worker;
  router.set_up(home, false);
  const Grant moved = take(sequel(1));
  EXPECT_NE(moved.worker, home);
  EXPECT_EQ(moved.loss, Reason::worker_lost);
}

TEST_F(Leasing, AFrontierIsSavedBeforeItsSlotIsGivenAwayAndRestoredLater) {
  add_worker({.slots = 1, .identity = weights});
  turn(opening(1));
  ASSERT_EQ(turn(opening(2)).slot->plan.save, 1999);
  const Key key{3, 3};
  catalog.add(
      {.key = key, .scope = tenant, .identity = weights, .tokens = runs_of({{1, 1999}}), .position = 1999, .used = now},
      {});
  const Grant back = take(sequel(1));
  EXPECT_EQ(back.source, Source::snapshot);
  EXPECT_EQ(back.slot->plan.resume, 1999);
  catalog.discard(key);
  EXPECT_TRUE(catalog.trim(now).empty());
  finish(back, sequel(1));
  EXPECT_EQ(catalog.trim(now).size(), 1);
}

TEST_F(Leasing, AnEngineWithARamCacheIsPinnedUntilAConversationWouldLoseItsSlot) {
  add_worker({.slots = 2, .rewind = Rewind::checkpoints, .pinning = Pinning::until_full});
  EXPECT_TRUE(turn(request_for(runs_of({{1, 100}}))).slot);
  const Grant running = take(opening(2));
  EXPECT_TRUE(running.slot);
  EXPECT_FALSE(turn(opening(3)).slot);
  finish(running, opening(2));
  EXPECT_FALSE(turn(sequel(2)).slot);
}

TEST_F(Leasing, AnEngineThatEmptiesItsIdleSlotsIsNotExpectedToHoldThem) {
  add_worker({.slots = 2, .keeps_idle_slots = false});
  turn(opening(1));
  EXPECT_EQ(turn(sequel(1)).source, Source::live);
  turn(opening(2));
  EXPECT_EQ(turn(sequel(1)).source, Source::cold);
}

TEST_F(Leasing, NoMoreCheckpointsAreCountedOnThanTheEngineKeeps) {
  add_worker({.slots = 1, .rewind = Rewind::checkpoints, .checkpoints = 1});
  turn(opening(1));
  EXPECT_EQ(router.workers()[0].slots[0].frontier.checkpoints, std::vector<std::size_t>{1996});
}

TEST_F(Leasing, LeavingSavesEachUnsavedFrontierOnce) {
  add_worker({.slots = 2, .identity = weights});
  turn(opening(1));
  const std::vector<Grant> work = router.upkeep(now, true);
  ASSERT_EQ(work.size(), 1);
  EXPECT_EQ(work[0].slot->plan.save, 1999);
  router.release(work[0], now);
  EXPECT_TRUE(router.upkeep(now, true).empty());
}

TEST_F(Leasing, AWholeWorkerRequestWaitsForEverySlotAndVoidsThem) {
  add_worker({.slots = 2});
  const Grant busy = take(opening(1));
  router.enqueue({.scope = tenant, .whole_worker = true});
  EXPECT_TRUE(router.dispatch(now).empty());
  finish(busy, opening(1));
  router.release(router.dispatch(now).at(0).second.value(), now);
  EXPECT_EQ(take(sequel(1)).slot->plan.resume, 0);
}

TEST_F(Leasing, NoSlotIsEverLeasedTwiceAndEveryRequestIsServedInTheEnd) {
  const std::array shapes{WorkerShape{.slots = 2, .identity = weights},
                          WorkerShape{.slots = 3, .rewind = Rewind::checkpoints}};
  for (const WorkerShape& shape : shapes) add_worker(shape);
  std::mt19937 random(1);
  std::map<Ticket, RouteRequest> waiting;
  std::vector<std::pair<Grant, std::optional<RouteRequest>>> held;  // idle work has no request
  for (int step = 0; step < 3000 || (step < 6000 && !waiting.empty()); ++step) {
    const auto choice = step < 3000 ? random() % 100 : 99;
    if (choice < 35) {
      RouteRequest request = request_for(runs_of({{1, 300}, {2 + (random() % 7), 1 + (random() % 900)}}));
      request.whole_worker = choice == 0;
      waiting[router.enqueue(request)] = request;
    } else if (choice == 35) {
      const std::size_t worker = random() % 2;
      router.start_worker(worker, shapes.at(worker));
    } else if (choice < 45) {
      for (Grant& work : router.upkeep(now + std::chrono::hours(1), false))
        held.emplace_back(std::move(work), std::nullopt);
    } else if (!held.empty()) {
      const auto done = held.begin() + static_cast<std::ptrdiff_t>(random() % held.size());
      done->second ? finish(done->first, *done->second) : router.release(done->first, now);
      held.erase(done);
    }
    for (auto& [ticket, grant] : router.dispatch(now)) {
      held.emplace_back(grant.value(), waiting.at(ticket));
      waiting.erase(ticket);
    }
    std::set<std::pair<std::size_t, std::size_t>> leased;
    for (const auto& [grant, request] : held) {
      if (!grant.slot || grant.epoch != router.workers()[grant.worker].epoch) continue;
      ASSERT_TRUE(leased.insert(place_of(grant)).second) << step;
      ASSERT_EQ(router.workers()[grant.worker].unslotted, grant.is_whole ? 1 : 0) << step;
    }
  }
  EXPECT_TRUE(waiting.empty());
}

}  // namespace
}  // namespace warmline::router
