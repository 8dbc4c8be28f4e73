#include <thread>
#include <vector>

#include <gtest/gtest.h>

#include "proxy/access/quota.hpp"
#include "proxy/models/retry_policy.hpp"

namespace warmline::proxy {
namespace {

constexpr Key poison{1, 1};
constexpr Key harmless{2, 2};

int retries_left(RetryPolicy& policy) {
  int count = 0;
  while (policy.allows(worker_died(""), 1, 2)) ++count;
  return count;
}

TEST(RetryPolicy, OnlyAFailureThatAnotherWorkerMightNotRepeatIsWorthARetry) {
  using enum Fault;
  for (const Fault fault : {request, overflow, cancelled, own, declined})
    EXPECT_FALSE(RetryPolicy().allows(Error(fault, 500, "", ""), 1, 2));
  for (const Fault fault : {changed, unreachable, busy, erred, died, silent})
    EXPECT_TRUE(RetryPolicy().allows(Error(fault, 500, "", ""), 1, 2));
}

TEST(Error, OurOwnShortageBlamesNoWorker) {
  EXPECT_EQ(out_of_descriptors().blame(), Blame::warmline);
  EXPECT_FALSE(out_of_descriptors().is_outage());
  EXPECT_EQ(context_overflow("").blame(), Blame::client);
  EXPECT_EQ(worker_silent("").blame(), Blame::worker);
}

TEST(RetryPolicy, ARequestGetsItsRetriesAndNoMore) {
  RetryPolicy policy;
  EXPECT_TRUE(policy.allows(worker_unreachable(""), 2, 2));
  EXPECT_FALSE(policy.allows(worker_unreachable(""), 3, 2));
  EXPECT_FALSE(policy.allows(worker_died(""), 1, 0));
}

TEST(RetryPolicy, FiveRequestsEarnARetryAndOnlySoManyAreSaved) {
  RetryPolicy policy;
  for (int i = 0; i < 1000; ++i) policy.note_request();
  EXPECT_EQ(retries_left(policy), RetryPolicy::max_saved_retries);
  EXPECT_TRUE(policy.allows(worker_unreachable(""), 1, 2)) << "it cost no worker anything";
  for (int i = 0; i < 14; ++i) policy.note_request();
  EXPECT_EQ(retries_left(policy), 2);
}

TEST(RetryPolicy, OnlyADeathUnderASuspectBansItAndEachFurtherOneForLonger) {
  RetryPolicy policy;
  EXPECT_FALSE(policy.suspects_any(Seconds(100)));
  policy.note_death(poison, Standing::clear, Seconds(100));
  policy.note_death(poison, Standing::clear, Seconds(101));  // on its retry, or under its twin
  EXPECT_EQ(policy.standing(poison, Seconds(101)), Standing::suspect);
  policy.note_death(poison, Standing::suspect, Seconds(1000));  // after a long prefill
  policy.note_death(poison, Standing::suspect, Seconds(1000.1));
  EXPECT_TRUE(policy.suspects_any(Seconds(1059)));
  EXPECT_EQ(policy.standing(poison, Seconds(1059)), Standing::banned);
  EXPECT_EQ(policy.standing(harmless, Seconds(1059)), Standing::clear);
  EXPECT_EQ(policy.standing(poison, Seconds(1061)), Standing::suspect);
  policy.note_death(poison, Standing::suspect, Seconds(1100));
  EXPECT_EQ(policy.standing(poison, Seconds(1219)), Standing::banned);
  EXPECT_EQ(policy.standing(poison, Seconds(1221)), Standing::suspect);
}

TEST(RetryPolicy, AnAnswerOrAnHourClearsASuspect) {
  RetryPolicy policy;
  policy.note_death(harmless, Standing::clear, Seconds(0));
  EXPECT_EQ(policy.standing(harmless, Seconds(4000)), Standing::clear);
  policy.note_answer(harmless);
  EXPECT_EQ(policy.standing(harmless, Seconds(1)), Standing::clear);
  EXPECT_FALSE(policy.suspects_any(Seconds(1)));
}

TEST(Quota, ABurstIsServedAndThenTheSteadyRate) {
  Quota quota;
  const auto wait = [&](double now) { return quota.take(30, 3, Seconds(now)).count(); };
  for (int i = 0; i < 3; ++i) EXPECT_EQ(wait(100), 0);
  EXPECT_EQ(wait(100), 2);
  EXPECT_EQ(wait(101.5), 0.5) << "a refusal costs nothing";
  EXPECT_EQ(wait(102), 0);
  EXPECT_EQ(wait(102), 2);
  for (int i = 0; i < 3; ++i) EXPECT_EQ(wait(9000), 0);
  EXPECT_EQ(wait(9000), 2) << "a long rest saves no more than the burst";
}

TEST(Quota, ThreadsTogetherGetExactlyTheLimit) {
  Quota quota;
  std::atomic<int> entered = 0;
  std::atomic<int> taken = 0;
  std::vector<std::thread> threads(4);
  for (std::thread& thread : threads) {
    thread = std::thread([&] {
      for (int i = 0; i < 5000; ++i) {
        if (quota.open.enter(7000)) ++entered;
        if (quota.take(7000, 0, Seconds(1e6)) == Seconds::zero()) ++taken;
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  EXPECT_EQ(entered, 7000);
  EXPECT_EQ(taken, 7000);
}

}  // namespace
}  // namespace warmline::proxy
