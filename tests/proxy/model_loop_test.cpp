// A model's loop against made-up engines. No socket is opened and no time passes.
#include "proxy/models/model_loop.hpp"

#include <algorithm>
#include <random>

#include <gtest/gtest.h>

namespace warmline::proxy {
namespace {

using Finding = Checkup::Finding;
using Kind = Effect::Kind;

constexpr Seconds step_time{0.05};

// It carries out effects as the runtime would, and fails the test on any that the runtime could not.
class Looping : public testing::Test {
 protected:
  struct Engine {
    Finding finding = Finding::serving;
    bool is_up = false;
    bool is_probed = false;
    bool is_launched = false;
    bool is_asked = false;
  };
  struct Job {
    Effect effect;
    Seconds end;
  };

  std::size_t attach(bool is_launched = false) {
    const std::size_t index = next_index++;
    engines[index].is_launched = is_launched;
    loop.workers.emplace(index, WorkerLife(index, is_launched));
    return index;
  }

  void run(double seconds) {
    for (const Seconds end = now + Seconds(seconds); now < end; now += step_time) step();
  }

  void step() {
    for (const Job& job : std::exchange(jobs, {})) job.end <= now ? finish(job.effect) : jobs.push_back(job);
    if (loop.load.state().can_load && loop.load.state().wanted_since) loop.load.place(0, now);
    for (const Effect& effect : loop.step(facts(), config, now)) {
      ++seen[effect.kind];
      perform(effect);
    }
  }

  [[nodiscard]] ModelLoop::Facts facts() const {
    ModelLoop::Facts all{.load = load};
    all.load.engines_are_drained = true;
    for (const auto& [index, engine] : engines) {
      const bool is_drained = loop.workers.at(index).status().membership != Membership::member && !has_turns;
      all.workers[index] = {
          .is_up = engine.is_up, .has_engine = engine.is_probed, .shows_restarts = true, .is_drained = is_drained};
      if (!engine.is_launched) continue;
      ++all.load.engines;
      all.load.some_engine_runs = true;
      all.load.some_engine_serves = all.load.some_engine_serves || engine.is_up;
      all.load.engines_are_drained = all.load.engines_are_drained && is_drained;
    }
    return all;
  }

  void set_launched(Membership membership) {
    for (auto& [index, life] : loop.workers) {
      if (life.is_launched()) life.set_membership(membership, false);
    }
  }

  void perform(const Effect& effect) {
    const auto begin_job = [&] { jobs.push_back({effect, now + (step_time * static_cast<double>(random() % 4))}); };
    switch (effect.kind) {
      case Kind::mark_up:
      case Kind::mark_down:
      case Kind::mark_resting:
        engines.at(effect.worker).is_up = effect.kind == Kind::mark_up;
        return;
      case Kind::remove:
        EXPECT_TRUE(std::ranges::none_of(jobs, [&](const Job& job) { return job.effect.worker == effect.worker; }));
        engines.erase(effect.worker);
        loop.workers.erase(effect.worker);
        return;
      case Kind::check:
      case Kind::probe:
      case Kind::probe_if_idle:
        EXPECT_FALSE(std::exchange(engines.at(effect.worker).is_asked, true)) << "two checks at once";
        return begin_job();
      case Kind::admit_waiting:
        EXPECT_TRUE(is_running);
        ++load.demand.turns;
        [[fallthrough]];
      case Kind::refuse_waiting:
        return load.demand.waiting_since.reset();
      case Kind::drain_engines:
        return set_launched(Membership::draining);
      case Kind::start_engines:
        EXPECT_FALSE(std::exchange(is_running, true)) << "two launches at once";
        EXPECT_EQ(facts().load.engines, 0U) << "the former workers have the same names";
        return begin_job();
      case Kind::stop_engines:
        EXPECT_EQ(load.demand.turns, 0U) << "a turn lost its engine";
        EXPECT_TRUE(std::exchange(is_running, false));
        return begin_job();
      case Kind::plan_launch:
      case Kind::compare_files:
      case Kind::hand_over:
        return begin_job();
      default:
        return;
    }
  }

  void finish(const Effect& job) {
    if (job.kind == Kind::plan_launch) return loop.load.planned({}, launch_failure);
    if (job.kind == Kind::compare_files) return loop.load.files_compared(launch_failure.empty());
    if (job.kind == Kind::hand_over) return loop.workers.at(job.worker).handed_over();
    if (job.kind == Kind::start_engines) {
      attach(true);
      return loop.load.engines_started("");
    }
    if (job.kind == Kind::stop_engines) {
      set_launched(Membership::leaving);
      return loop.load.engines_stopped();
    }
    Engine& engine = engines.at(job.worker);
    engine.is_asked = false;
    const bool answers = engine.finding == Finding::serving || engine.finding == Finding::replaced;
    if (job.kind == Kind::check || !answers) return loop.workers.at(job.worker).checked({engine.finding, "cause"});
    engine.finding = Finding::serving;
    engine.is_up = engine.is_probed = true;
    loop.workers.at(job.worker).checked({Finding::probed});
  }

  void misbehave();

  config::Config config;
  ModelLoop loop;
  LoadFacts load;
  std::map<std::size_t, Engine> engines;
  std::size_t next_index = 1;
  std::vector<Job> jobs;
  std::map<Kind, int> seen;
  bool is_running = false;
  bool has_turns = false;
  std::string launch_failure;
  Seconds now{1000};
  std::mt19937 random{1};
};

TEST_F(Looping, AWorkerMayMissOneCheckButNotTwo) {
  const std::size_t worker = attach();
  run(0.5);
  engines[worker].finding = Finding::failing;
  run(1);
  EXPECT_TRUE(engines[worker].is_up);
  run(1);
  EXPECT_FALSE(engines[worker].is_up);
  engines[worker].finding = Finding::serving;
  run(0.6);
  EXPECT_TRUE(engines[worker].is_up);
}

TEST_F(Looping, ALostWorkersConversationsAreRecoveredOnceSomeWorkerTakesTurns) {
  const std::size_t worker = attach();
  run(0.5);
  engines[worker].finding = Finding::absent;
  run(3);
  EXPECT_EQ(seen[Kind::recover], 0);
  engines[worker].finding = Finding::serving;  // the same process, which still has them
  run(1);
  EXPECT_EQ(seen[Kind::recover], 0);
  engines[worker].finding = Finding::replaced;
  run(2);
  EXPECT_EQ(seen[Kind::recover], 1);
  attach();
  engines[worker].finding = Finding::absent;
  run(5);
  EXPECT_EQ(seen[Kind::recover], 2);
}

TEST_F(Looping, ADrainRecallsRepliesOnlyPastItsTimeAndIfAnotherCanTakeThem) {
  config.timeouts.drain = std::chrono::seconds(2);
  has_turns = true;
  const std::size_t worker = attach();
  run(0.5);
  WorkerLife& life = loop.workers.at(worker);
  life.set_membership(Membership::draining, true);
  run(3);
  EXPECT_FALSE(life.status().recalls_replies);
  attach();
  run(1);
  EXPECT_TRUE(life.status().recalls_replies);
  life.set_membership(Membership::member, false);
  life.set_membership(Membership::draining, true);
  engines[worker].finding = Finding::absent;
  run(1.5);
  EXPECT_FALSE(life.status().recalls_replies);
  EXPECT_EQ(seen[Kind::recover], 0);
}

TEST_F(Looping, TheLastWorkerHandsOverOnlyOnceItsSuccessorHasBeenProbed) {
  const std::size_t old = attach();
  run(0.5);
  const std::size_t next = attach();
  loop.workers.at(old).set_membership(Membership::leaving, true);
  for (int steps = 0; steps < 10 && !engines[next].is_up; ++steps, run(step_time.count()))
    EXPECT_EQ(seen[Kind::hand_over], 0);
  run(1);
  EXPECT_EQ(seen[Kind::hand_over], 1);
}

TEST_F(Looping, CallsThatHangOnALeavingWorkerEndOnceAnotherCanTakeThem) {
  config.handover.enabled = false;
  has_turns = true;
  const std::size_t worker = attach();
  run(0.5);
  loop.workers.at(worker).set_membership(Membership::leaving, true);
  engines[worker].finding = Finding::absent;
  run(3);
  attach();
  run(1);
  EXPECT_GT(seen[Kind::end_calls], 0);
}

TEST_F(Looping, CallsToADownWorkerEndOnlyIfAnotherCanTakeThem) {
  const std::size_t worker = attach();
  run(0.5);
  engines[worker].finding = Finding::absent;
  run(3);
  EXPECT_EQ(seen[Kind::end_calls], 0);
  attach();
  run(1);
  EXPECT_GT(seen[Kind::end_calls], 0);
}

TEST_F(Looping, AStalledWorkerIsTakenOutUnlessItIsTheLast) {
  const std::size_t worker = attach();
  run(0.5);
  engines[worker].finding = Finding::stalled;
  run(5);
  EXPECT_TRUE(engines[worker].is_up);
  attach();
  run(2);
  EXPECT_FALSE(engines[worker].is_up);
}

TEST_F(Looping, ARestartedEngineIsProbedAndCounted) {
  const std::size_t worker = attach();
  run(0.5);
  engines[worker].finding = Finding::replaced;
  run(2);
  EXPECT_EQ(std::tuple(seen[Kind::probe], seen[Kind::welcome], loop.workers.at(worker).restarts()),
            std::tuple(2, 2, 1U));
}

TEST_F(Looping, ACheckThatWasUnderWayAnswersNoLaterWish) {
  const std::size_t worker = attach();
  step();
  const std::uint64_t wish = loop.workers.at(worker).want_check();
  while (!engines[worker].is_probed) run(0.05);
  EXPECT_FALSE(loop.workers.at(worker).has_answered(wish));
  run(0.3);
  EXPECT_TRUE(loop.workers.at(worker).has_answered(wish));
}

TEST_F(Looping, EachEjectionInARowDoublesUpToABoundUntilAnAnswerClearsTheRecord) {
  const std::size_t worker = attach();
  attach();
  run(0.5);
  WorkerLife& life = loop.workers.at(worker);
  const auto time_out_after = [&](std::size_t failures) {
    while (failures-- > 0) life.request_failed("worker_error");
    const Seconds start = now;
    for (run(0.05); !engines[worker].is_up;) run(0.05);
    return static_cast<int>((now - start).count());
  };
  EXPECT_EQ(time_out_after(config.limits.worker_failures - 1), 0);
  for (const int time : {10, 20, 40, 80, 160, 320, 320}) EXPECT_EQ(time_out_after(1), time);
  life.request_answered();
  EXPECT_EQ(time_out_after(1), 0);
  EXPECT_EQ(time_out_after(config.limits.worker_failures), 10);
}

TEST_F(Looping, AWorkerLeavesOnlyAfterItsTurnsAndItsHandover) {
  const std::size_t worker = attach();
  run(0.5);
  has_turns = true;
  loop.workers.at(worker).set_membership(Membership::leaving, true);
  run(5);
  EXPECT_EQ(seen[Kind::hand_over] + seen[Kind::remove], 0);
  has_turns = false;
  run(1);
  EXPECT_EQ(std::pair(seen[Kind::hand_over], seen[Kind::remove]), std::pair(1, 1));
}

TEST_F(Looping, AModelIsLoadedForARequestAndUnloadedOnlyAfterIt) {
  load = {.is_launched = true};
  run(1);
  EXPECT_EQ(loop.load.shown_state(now), ModelState::unloaded);
  load.demand.waiting_since = now;
  run(1);
  EXPECT_EQ(std::pair(loop.load.shown_state(now), load.demand.turns), std::pair(ModelState::loaded, std::size_t{1}));
  loop.load.give_way();
  run(5);
  EXPECT_EQ(loop.load.shown_state(now), ModelState::unloading);
  load.demand.turns = 0;
  run(1);
  EXPECT_EQ(loop.load.shown_state(now), ModelState::unloaded);
}

TEST_F(Looping, AModelThatFailedRefusesRequestsUntilItsFilesChange) {
  load = {.is_launched = true};
  launch_failure = "no such file";
  for (int request = 1; request <= 2; ++request) {
    load.demand.waiting_since = now;
    run(0.5);
    EXPECT_EQ(std::pair(seen[Kind::refuse_waiting], seen[Kind::plan_launch]), std::pair(request, 1));
  }
  launch_failure.clear();
  load.demand.waiting_since = now;
  run(1.5);
  EXPECT_EQ(seen[Kind::admit_waiting], 1);
}

void Looping::misbehave() {
  const auto some = std::next(loop.workers.begin(), static_cast<std::ptrdiff_t>(random() % (loop.workers.size() + 1)));
  const unsigned what = random() % 40;
  if (what == 0 && loop.workers.size() < 4) attach();
  if (what == 1) loop.load.order_load(now);
  if (what == 2) loop.load.order_unload();
  if (what == 3) loop.load.launch_changed();
  if (what == 4) launch_failure = random() % 4 == 0 ? "broken" : "";
  if (what == 5) has_turns = !has_turns;
  if (what < 9 && !load.demand.waiting_since) load.demand.waiting_since = now;
  if (what > 30) load.demand.turns = 0;
  if (some == loop.workers.end()) return;
  constexpr std::array findings{Finding::serving, Finding::serving,  Finding::serving, Finding::absent,
                                Finding::failing, Finding::replaced, Finding::stalled, Finding::unavailable};
  if (what >= 10 && what < 14) engines[some->first].finding = findings.at(random() % findings.size());
  if (what == 14) some->second.request_failed("worker_error");
  if (what == 15) static_cast<void>(some->second.want_check());
  if (what == 16 && !some->second.is_launched())
    some->second.set_membership(static_cast<Membership>(random() % 3), true);
}

class SeededLooping : public Looping, public testing::WithParamInterface<unsigned> {};

TEST_P(SeededLooping, WhateverHappensAllComesToRestOnceItIsCalm) {
  random.seed(GetParam());
  load = {.is_launched = true, .is_kept = GetParam() % 2 == 0};
  for (int round = 0; round < 3000; ++round) {
    misbehave();
    run(0.05);
  }
  for (auto& entry : engines) entry.second.finding = Finding::serving;
  launch_failure.clear();
  has_turns = false;
  load.demand.turns = 0;
  run(400);
  load.demand = {.waiting_since = now};
  run(5);
  EXPECT_EQ(load.demand.turns, 1U) << "a request was not served";
  for (const auto& [index, life] : loop.workers) {
    EXPECT_TRUE(engines[index].is_up);
    EXPECT_NE(life.status().membership, Membership::leaving);
    EXPECT_FALSE(life.status().owes_handover);
  }
  EXPECT_GT(seen[Kind::stop_engines] * seen[Kind::hand_over] * seen[Kind::end_calls], 0) << "the run was too tame";
}

INSTANTIATE_TEST_SUITE_P(Seeds, SeededLooping, testing::Range(0U, 20U));

}  // namespace
}  // namespace warmline::proxy
