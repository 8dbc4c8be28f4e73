#include "proxy/turn/failover.hpp"

#include <random>

#include <gmock/gmock.h>

namespace warmline::proxy {
namespace {

using Change = Try::Change;
using testing::ElementsAre;

Error erred() { return {Fault::erred, 502, "worker_error", ""}; }
Error refusal() { return {Fault::declined, 400, "invalid_request", ""}; }

class Failover : public testing::Test {
 protected:
  // The code of the error that ends the turn, or nothing if it goes on.
  std::string after(const Failure& failure) {
    try {
      how = next_try(how, failure, limits, budget);
      return "";
    } catch (const Error& error) {
      return error.code();
    }
  }

  Try how;
  RetryLimits limits{.retries = 2};
  RetryPolicy budget;
};

TEST_F(Failover, ATurnAvoidsTheWorkersThatFailedItUntilItsRetriesAreUsedUp) {
  for (const std::size_t worker : {4, 5}) EXPECT_EQ(after({erred(), worker}), "");
  EXPECT_THAT(how.avoid, ElementsAre(4, 5));
  EXPECT_EQ(after({erred(), 6}), "worker_error");
}

TEST_F(Failover, OnlyTheTurnsOfALostWorkerMoveWithoutBudget) {
  while (budget.allows(erred(), 1, 2)) {
  }
  EXPECT_EQ(after({worker_silent(""), 0}), "worker_timeout");
  EXPECT_EQ(after({.error = worker_silent(""), .worker = 0, .worker_is_lost = true}), "");
}

TEST_F(Failover, ARequestSeesTwoDeathsAtMostAndASuspectOne) {
  EXPECT_EQ(after({worker_died("")}), "") << "while it was described";
  EXPECT_EQ(after({worker_died(""), 1}), "worker_failed");
  how = {};
  limits.standing = Standing::suspect;
  EXPECT_EQ(after({worker_died(""), 1}), "worker_failed");
}

TEST_F(Failover, AWorkerThatLeavesAsPlannedCostsNeitherBudgetNorADeath) {
  while (budget.allows(erred(), 1, 2)) {
  }
  for (const std::size_t worker : {0, 1})
    EXPECT_EQ(after({.error = worker_died(""), .worker = worker, .worker_is_leaving = true}), "");
  EXPECT_EQ(after({.error = worker_died(""), .worker = 2, .worker_is_leaving = true}), "worker_failed");
}

TEST_F(Failover, OnlyAnImpatientTurnFallsBackFromASlowOrFullQueue) {
  for (const Error& error : {Error(503, "queue_timeout", ""), Error(429, "queue_full", "")}) {
    how = {};
    EXPECT_EQ(after({.error = error, .has_fallback = true}), error.code());
    EXPECT_EQ(after({.error = error, .has_fallback = true, .is_impatient = true}), "");
    EXPECT_EQ(how.change, Change::fall_back);
  }
  EXPECT_EQ(after({.error = Error(429, "token_limit_exceeded", ""), .has_fallback = true, .is_impatient = true}),
            "token_limit_exceeded");
}

TEST_F(Failover, ARefusalIsMetWithAPlainerRequestThenWithoutTheSpliceThenMended) {
  std::vector<Change> changes;
  for (const bool can_resend : {true, false, false}) {
    EXPECT_EQ(after({.error = refusal(), .worker = 0, .can_resend = can_resend, .may_blame_splice = true}), "");
    changes.push_back(how.change);
  }
  EXPECT_THAT(changes, ElementsAre(Change::resend, Change::plan_again, Change::mend_culprit));
}

TEST_F(Failover, WithNoWorkerLeftItWaitsOnceAndThenTellsWhyTheLastOneFailed) {
  const Failure none{.error = no_worker(), .found_no_worker = true};
  EXPECT_EQ(after({.error = worker_unreachable(""), .worker = 0, .worker_is_lost = true}), "");
  EXPECT_EQ(after(none), "");
  EXPECT_EQ(how.change, Change::await_worker);
  EXPECT_EQ(after(none), "worker_unreachable");
  EXPECT_EQ(after({.error = no_worker(), .found_no_worker = true, .has_fallback = true}), "");
  EXPECT_EQ(std::pair(how.change, how.avoid.size()), std::pair(Change::fall_back, std::size_t{0}));
}

TEST_F(Failover, NothingFollowsAnErrorInTheMiddleOfAReply) {
  EXPECT_EQ(after({.error = erred(), .worker = 0, .had_output = true, .has_fallback = true, .model_is_out = true}),
            "worker_error");
  EXPECT_EQ(after({.error = worker_died(""), .worker = 0, .is_final = true}), "worker_failed");
}

TEST_F(Failover, AResumedReplyEndsInTheErrorThatBrokeIt) {
  EXPECT_EQ(after({.error = worker_died(""), .worker = 0, .had_output = true, .streams = true}), "");
  EXPECT_EQ(after({.error = refusal(), .worker = 1, .streams = true, .has_fallback = true}), "worker_failed");
}

TEST_F(Failover, NoRunOfWorkersFailuresKeepsATurnGoing) {
  const std::array errors{erred(),          worker_died(""), worker_silent(""), worker_unreachable(""),
                          worker_changed(), no_worker()};
  std::mt19937 random(3);
  for (int turn = 0; turn < 2000; ++turn) {
    how = {};
    budget.note_request();
    for (std::size_t tries = 1;; ++tries) {
      Failure failure{errors.at(random() % errors.size())};
      failure.found_no_worker = failure.error.code() == "no_worker";
      if (!failure.found_no_worker && random() % 4 != 0) failure.worker = random() % 3;
      failure.worker_is_lost = failure.error.is_outage() && random() % 2 == 0;
      if (!after(failure).empty()) break;
      ASSERT_LE(tries, 2 * (limits.retries + 1)) << turn;
    }
  }
}

}  // namespace
}  // namespace warmline::proxy
