#include "base/pool.hpp"

#include <atomic>

#include <gtest/gtest.h>

#include "tests/workers/scratch.hpp"

namespace warmline::workers {
namespace {

TEST(Pool, AJobCanWaitForOneThatItPosts) {
  std::atomic<bool> inner_ran = false;
  std::atomic<bool> outer_saw_it = false;
  Pool pool;
  pool.post([&] {
    pool.post([&] { inner_ran = true; });
    outer_saw_it = eventually([&] { return inner_ran.load(); });
  });
  pool.wind_down();
  EXPECT_TRUE(outer_saw_it);
}

}  // namespace
}  // namespace warmline::workers
