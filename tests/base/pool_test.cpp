#include "base/pool.hpp"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <future>
#include <vector>

#include <gtest/gtest.h>

namespace warmline {
namespace {

TEST(Pool, AJobCanWaitForOneThatItPosts) {
  std::promise<void> inner_ran;
  std::atomic<bool> outer_saw_it = false;
  Pool pool;
  pool.post([&] {
    pool.post([&] { inner_ran.set_value(); });
    outer_saw_it = inner_ran.get_future().wait_for(std::chrono::seconds(30)) == std::future_status::ready;
  });
  pool.wind_down();
  EXPECT_TRUE(outer_saw_it);
}

TEST(Lane, HoldsBackOnlyItsOwnJobsAndRunsThemInOrder) {
  Pool pool;
  Lane lane;
  std::promise<void> opened;
  std::vector<int> order;
  lane.post(pool, 1, [gate = opened.get_future().share()] { gate.wait(); });
  for (int job = 0; job < 1000; ++job) lane.post(pool, 1, [&order, job] { order.push_back(job); });
  pool.post([&] {
    EXPECT_TRUE(order.empty());
    opened.set_value();
  });
  pool.wind_down();
  EXPECT_EQ(order.size(), 1000U);
  EXPECT_TRUE(std::ranges::is_sorted(order));
}

}  // namespace
}  // namespace warmline
