#include <random>

#include <gtest/gtest.h>

#include "workers/snapshots/sizes.hpp"

namespace warmline::workers {
namespace {

TEST(SnapshotSizes, EveryFileLiesBetweenTheBoundsWhateverItsCheckpoints) {
  constexpr std::uint64_t state = 150'000'000;
  constexpr std::uint64_t token = 20'000;
  SnapshotSizes sizes(state, token, 8);
  std::mt19937 random(1);  // NOLINT(*-msc51-cpp): a failure must replay
  for (int file = 0; file < 200; ++file) {
    const std::size_t tokens = 512 + (random() % 100'000);
    const std::uint64_t bytes = (state * (1 + (random() % 9))) + (token * tokens);
    EXPECT_LE(sizes.least(tokens), bytes);
    EXPECT_GE(sizes.most(tokens), bytes);
    sizes.observe(tokens, bytes);
  }
  EXPECT_EQ(sizes.least(100'000), state + (token * 100'000));
}

TEST(SnapshotSizes, ASlidingWindowsCheckpointsAreLearned) {
  SnapshotSizes sizes(600, 600, 32);
  sizes.observe(10'000, 1'500'600);
  EXPECT_EQ(sizes.least(20'000), 3'000'600U);
  sizes.observe(2000, 9'000'000);
  EXPECT_GE(sizes.most(2000), 9'000'000U);
  EXPECT_GT(sizes.most(3000), sizes.most(2000));
}

}  // namespace
}  // namespace warmline::workers
