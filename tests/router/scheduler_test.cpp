#include "router/queue/scheduler.hpp"

#include <deque>
#include <set>

#include <gtest/gtest.h>

#include "base/clock.hpp"
#include "tests/workers/scratch.hpp"

namespace warmline::router {
namespace {

class Scheduling : public testing::Test {
 protected:
  std::shared_ptr<Scheduler> model() {
    return std::make_shared<Scheduler>(ResumeRules(), SavePolicy(), catalog, store);
  }

  static std::size_t start(Scheduler& scheduler, const WorkerShape& shape, const WorkerSettings& settings = {}) {
    const std::size_t worker = scheduler.add_worker(1, settings);
    scheduler.start_worker(worker, shape, {1, 1}, {});
    return worker;
  }

  Scheduler::Callback keep() {
    return [this](Scheduler::Answer answer) { answers.push_back(std::move(answer)); };
  }

  workers::Scratch scratch;
  const Hasher hasher{"secret"};
  Database database{scratch / "index"};
  FleetStore store{database, hasher};
  Catalog catalog{std::chrono::hours(1)};
  const RouteRequest request{.scope = {2, 2}, .prompt = {std::make_shared<const Tokens>(10, 9)}};
  std::deque<Scheduler::Answer> answers;
};

TEST_F(Scheduling, AWorkersPlaceIsUsedAgainOnceItsLastLeaseHasEnded) {
  const auto scheduler = model();
  const std::size_t leaving = start(*scheduler, {.slots = 1});
  SharedLease lease = scheduler->ask_for_lease(request, {1}, nullptr).answer.lease;
  ASSERT_TRUE(lease);
  lease->publish({.scope = request.scope, .tokens = request.prompt.tokens}, Phase::serving);
  EXPECT_TRUE(store.frontier(1, 0, {1, 1}).scope);

  scheduler->remove_worker(leaving);
  EXPECT_NE(scheduler->add_worker(2), leaving);
  lease.reset();
  EXPECT_FALSE(store.frontier(1, 0, {1, 1}).scope);
  for (std::uint64_t id = 3; id < 5000; ++id) {
    ASSERT_EQ(scheduler->add_worker(id), leaving);
    scheduler->remove_worker(leaving);
  }
}

TEST_F(Scheduling, ModelsOnOneServerShareItsLimitAndTakeTurns) {
  const WorkerSettings shared{.max_concurrent = 1};
  const std::array models{model(), model()};
  for (const auto& scheduler : models) start(*scheduler, {}, shared);
  answers.push_back(models[0]->ask_for_lease(request, {99}, nullptr).answer);
  for (const auto& scheduler : models) {
    for (int turn = 0; turn < 10; ++turn) EXPECT_NE(scheduler->ask_for_lease(request, {99}, keep()).ticket, 0U);
  }
  EXPECT_EQ(models[1]->worker(0).foreign(), 1U);
  for (int turn = 0; turn < 10; ++turn) {
    ASSERT_EQ(answers.size(), 1U);
    const Scheduler::Answer ending = std::move(answers.front());
    answers.pop_front();
  }
  EXPECT_EQ(std::pair(models[0]->queued(), models[1]->queued()), std::pair(std::size_t{5}, std::size_t{5}));
  for (const auto& scheduler : models) scheduler->remove_worker(0);
}

TEST_F(Scheduling, WaitsForALoadAndForASlotShareOneLimitAndOneRuleOfFairness) {
  const auto scheduler = model();
  start(*scheduler, {.slots = 1});
  const QueueLimit limit{4, true};
  const SharedLease busy = scheduler->ask_for_lease(request, limit, nullptr).answer.lease;
  const Ticket queued = scheduler->ask_for_lease(request, limit, keep()).ticket;
  scheduler->ask_for_load(request.tenant, limit, keep());
  EXPECT_THROW(scheduler->ask_for_load(request.tenant, limit, keep()), Error);
  EXPECT_THROW(scheduler->ask_for_lease(request, limit, keep()), Error);
  scheduler->ask_for_load(request.tenant + 1, limit, keep());
  EXPECT_EQ(scheduler->queued(), 3U);

  scheduler->cancel(queued);
  scheduler->end_load_waits(std::nullopt);
  EXPECT_EQ(scheduler->demand().turns, 2U);
  answers.clear();
  EXPECT_EQ(scheduler->demand().turns, 0U);
}

// Queues idle work that takes a lease, and is never done.
void add_leasing_work(Scheduler& scheduler, const RouteRequest& request, std::vector<SharedLease>& leases) {
  const auto run = [&scheduler, request, &leases](const IdleWork& self, const auto& /*is_dropped*/) {
    if (SharedLease lease = scheduler.lease_for_idle_work(self, request).value()) leases.push_back(std::move(lease));
    return false;
  };
  scheduler.add_idle_work({.run = run});
}

TEST_F(Scheduling, IdleWorkGoesLatestFirstAndOnlyToAWorkerWithASlotToSpare) {
  const auto scheduler = model();
  start(*scheduler, {.slots = 1, .prefills_ahead = true});
  std::string order;
  for (const char name : {'a', 'c', 'b'}) {
    const auto run = [&order, name](const auto& /*self*/, const auto& /*dropped*/) { return !(order += name).empty(); };
    scheduler->add_idle_work({.used = Seconds(name), .run = run});
  }
  SharedLease turn = scheduler->ask_for_lease(request, {1}, nullptr).answer.lease;
  EXPECT_FALSE(scheduler->next_idle_work());
  turn.reset();
  while (const auto job = scheduler->next_idle_work()) job();
  EXPECT_EQ(order, "cba");
}

TEST_F(Scheduling, IdleWorkBesideARequestGivesWayAfterItsSlice) {
  const auto scheduler = model();
  start(*scheduler, {.prefills_ahead = true});
  const RouteRequest untokenized{.estimated_tokens = 100};
  SharedLease turn = scheduler->ask_for_lease(untokenized, {1}, nullptr).answer.lease;
  std::vector<SharedLease> leases;
  add_leasing_work(*scheduler, untokenized, leases);
  const Seconds before = steady_now();
  scheduler->next_idle_work()();
  ASSERT_EQ(leases.size(), 1U);
  EXPECT_FALSE(leases[0]->is_in_the_way(before));
  EXPECT_TRUE(leases[0]->is_in_the_way(steady_now() + idle_slice));
  turn.reset();
  EXPECT_FALSE(leases[0]->is_in_the_way(steady_now() + idle_slice));
}

TEST(IdleQueue, ADrainWaitsThroughAWorkersRestAndFiveSecondsMore) {
  IdleQueue queue;
  queue.add({.owed_by = 1}, Seconds(0));
  const IdleQueue::SharedEntry entry = queue.begin(Seconds(0), [](auto /*worker*/) { return true; });
  queue.note_progress(Seconds(16));
  queue.end(entry, false, Seconds(8));
  queue.add({}, Seconds(9));
  EXPECT_TRUE(queue.holds_up(1, Seconds(20)));
  EXPECT_FALSE(queue.holds_up(1, Seconds(22)));
}

TEST_F(Scheduling, EachWorkerDoesOnePieceOfIdleWorkAtATimeUnlessItsEngineHasAQueue) {
  const auto scheduler = model();
  for (int worker = 0; worker < 3; ++worker) start(*scheduler, {.prefills_ahead = true});
  scheduler->observe_loads(1, std::array{LoadReport{.running = 8, .waiting = 1}});
  const RouteRequest untokenized{.estimated_tokens = 100};
  const SharedLease turn = scheduler->ask_for_lease({.only = 1, .estimated_tokens = 100}, {1}, nullptr).answer.lease;
  std::vector<SharedLease> leases;
  for (int work = 0; work < 4; ++work) add_leasing_work(*scheduler, untokenized, leases);
  while (const auto job = scheduler->next_idle_work()) job();
  ASSERT_EQ(leases.size(), 2U);
  EXPECT_EQ(std::set({leases[0]->grant.worker, leases[1]->grant.worker}), (std::set<std::size_t>{0, 2}));
}

TEST_F(Scheduling, AConversationGoesToItsHomeAndIsToldWhyNotOnceThatIsDown) {
  const auto scheduler = model();
  for (std::uint64_t place = 1; place <= 3; ++place) start(*scheduler, {.place = place});
  const RouteRequest turn{.home = Home{.conversation = 7, .place = 2, .continues = true}, .estimated_tokens = 100};
  const Grant at_home = scheduler->ask_for_lease(turn, {1}, nullptr).answer.lease->grant;
  EXPECT_EQ(std::tuple(at_home.worker, at_home.source, at_home.moved), std::tuple(1U, Source::live, std::nullopt));

  scheduler->set_up(1, false);
  const Grant elsewhere = scheduler->ask_for_lease(turn, {1}, nullptr).answer.lease->grant;
  EXPECT_EQ(elsewhere.worker, scheduler->new_home(7, {}));
  EXPECT_EQ(elsewhere.moved, Reason::worker_lost);
}

}  // namespace
}  // namespace warmline::router
