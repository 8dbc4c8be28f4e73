#include "router/caches/generations.hpp"

#include <map>
#include <random>

#include <gtest/gtest.h>

namespace warmline::router {
namespace {

TEST(Generations, ForgetsButNeverGivesAStaleValue) {
  constexpr std::size_t max_size = 16;
  std::mt19937 random(1);
  Generations<int> table(max_size);
  std::map<Key, int> truth;
  std::size_t hits = 0;
  for (int step = 1; step < 20'000; ++step) {
    const Key key{1, random() % 30};
    const auto action = random() % 8;
    if (action < 2) {
      table[key] = truth[key] = step;
      ASSERT_NE(table.peek(key), nullptr);
    } else if (action == 2) {
      table.erase(key);
      truth.erase(key);
    } else if (const int* found = action == 3 ? table.peek(key) : table.find(key)) {
      ASSERT_EQ(*found, truth[key]);
      ++hits;
    }
    ASSERT_LE(table.size(), max_size);
  }
  EXPECT_GT(hits, 1000U);
}

TEST(Generations, KeepsWhatIsInUse) {
  Generations<int> table(8);
  const Key used{1, 0};
  table[used] = 7;
  for (std::uint64_t other = 1; other < 100; ++other) {
    table[{1, other}] = 0;
    ASSERT_NE(table.find(used), nullptr);
  }
  EXPECT_EQ(table.peek({1, 1}), nullptr);
}

}  // namespace
}  // namespace warmline::router
