#include "base/pool.hpp"

#include <algorithm>
#include <atomic>
#include <random>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include <gtest/gtest.h>

#include "base/waits.hpp"

namespace warmline {
namespace {

class Latch {
 public:
  void open() {
    const std::scoped_lock lock(mutex_);
    is_open_ = true;
    opened_.notify_all();
  }

  bool wait(Seconds limit = Seconds(60)) {
    std::unique_lock lock(mutex_);
    return opened_.wait(lock, [this] { return is_open_; }, limit);
  }

 private:
  std::mutex mutex_;
  Condition opened_;
  bool is_open_ = false;
};

TEST(Pool, JobsThatWaitHoldNoThread) {
  Latch latch;
  std::atomic<int> released = 0;
  Pool pool(1);
  for (int job = 0; job < 500; ++job) pool.post([&] { released += latch.wait() ? 1 : 0; });
  pool.post([&] { latch.open(); });
  pool.wind_down();
  EXPECT_EQ(released, 500);
}

TEST(Pool, AWaitEndsAtItsLimitWhileAnotherThreadIsBusy) {
  Latch never;
  std::atomic<bool> has_timed_out = false;
  Pool pool(2);
  pool.post([&] { has_timed_out = !never.wait(Seconds(0.02)); });
  pool.post([&] {
    for (const Stopwatch watch; !has_timed_out && watch.seconds() < 60;) std::this_thread::yield();
    EXPECT_TRUE(has_timed_out);
  });
  pool.wind_down();
}

TEST(Pool, AJobKeepsTheExceptionThatItHandlesOverAWait) {
  std::atomic<int> kept = 0;
  Pool pool(3);
  for (int job = 0; job < 100; ++job) {
    pool.post([&kept, name = std::to_string(job)] {
      try {
        try {
          throw std::runtime_error(name);
        } catch (const std::exception&) {
          pause(Seconds(0.001));
          throw;
        }
      } catch (const std::exception& error) {
        kept += error.what() == name ? 1 : 0;
      }
    });
  }
  pool.wind_down();
  EXPECT_EQ(kept, 100);
}

TEST(Pool, WorkOnItsOwnThreadLeavesThePoolFreeAndRethrows) {
  Latch latch;
  Pool pool(1);
  pool.post([&] {
    EXPECT_THROW(on_own_thread([&] { throw std::out_of_range(latch.wait() ? "" : "stuck"); }), std::out_of_range);
  });
  pool.post([&] { latch.open(); });
  pool.wind_down();
}

TEST(Semaphore, LetsCallersInInTheirOrder) {
  Semaphore semaphore;
  std::vector<int> order;
  Pool pool(1);
  Semaphore::Pass first = semaphore.enter();
  for (int job = 0; job < 100; ++job) {
    pool.post([&, job] {
      const Semaphore::Pass pass = semaphore.enter();
      order.push_back(job);
    });
  }
  pool.post([&] { first.reset(); });
  pool.wind_down();
  EXPECT_EQ(order.size(), 100U);
  EXPECT_TRUE(std::ranges::is_sorted(order));
}

TEST(Semaphore, NeverHasMoreInsideThanItsPlacesAndLosesNoneToCancellations) {
  constexpr int places = 3;
  Semaphore semaphore(places);
  std::atomic<int> inside = 0;
  std::mt19937 random(7);
  Pool pool(4);
  for (int job = 0; job < 400; ++job) {
    pool.post([&, gives_up = random() % 4 == 0, stay = Seconds(static_cast<double>(random() % 5) / 1000)] {
      const Semaphore::Pass pass = semaphore.enter([&] { return gives_up; });
      EXPECT_TRUE(pass || gives_up);
      if (!pass) return;
      EXPECT_LE(++inside, places);
      pause(stay);
      --inside;
    });
  }
  pool.wind_down();
  std::vector<Semaphore::Pass> all;
  while (!semaphore.is_full()) all.push_back(semaphore.enter());
  EXPECT_EQ(all.size(), places);
  EXPECT_FALSE(semaphore.enter([] { return true; }));
}

}  // namespace
}  // namespace warmline
