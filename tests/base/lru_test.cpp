#include "base/lru.hpp"

#include <algorithm>
#include <numeric>
#include <random>
#include <vector>

#include <gmock/gmock.h>

namespace warmline {
namespace {

struct Item {
  int id = 0;
  std::vector<int> keys;
  std::size_t size = 0;

  void for_each_key(auto visit) const { std::ranges::for_each(keys, visit); }
};

// The latest item is the first, and each item has only the keys that no later item has taken.
struct NaiveLru {
  std::vector<Item> items;

  auto find(int key) {
    return std::ranges::find_if(items, [&](const Item& item) { return std::ranges::count(item.keys, key) > 0; });
  }
  int peek(int key) { return find(key) == items.end() ? 0 : find(key)->id; }
  int use(int key) {
    if (const auto found = find(key); found != items.end()) std::rotate(items.begin(), found, found + 1);
    return peek(key);
  }
  void add(const Item& added) {
    for (Item& item : items) added.for_each_key([&](int key) { std::erase(item.keys, key); });
    items.insert(items.begin(), added);
  }
  void remove(int key) {
    if (const auto found = find(key); found != items.end()) items.erase(found);
  }
};

int id_of(const Item* found) { return found != nullptr ? found->id : 0; }

TEST(Lru, AgreesWithANaiveModelOnRandomOperations) {
  constexpr int keys = 24;
  for (unsigned seed = 1; seed <= 20; ++seed) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    std::mt19937 random(seed);
    const auto any_key = [&] { return static_cast<int>(random() % keys); };
    Lru<int, Item> lru;
    NaiveLru model;
    for (int step = 1; step <= 500; ++step) {
      const int key = any_key();
      if (const auto choice = random() % 100; choice < 40) {
        Item item{step, std::vector<int>(1 + (random() % 3)), random() % 50};
        std::ranges::generate(item.keys, any_key);
        lru.add(item, item.size);
        model.add(item);
      } else if (choice < 65) {
        ASSERT_EQ(id_of(lru.use(key)), model.use(key));
      } else if (choice < 75) {
        lru.remove(key);
        model.remove(key);
      } else if (choice < 85) {
        lru.remove_if(key, [](const Item& item) { return item.id % 2 == 1; });
        if (model.peek(key) % 2 == 1) model.remove(key);
      } else if (choice < 99 && !model.items.empty()) {
        ASSERT_EQ(lru.remove_oldest().id, model.items.back().id);
        model.items.pop_back();
      } else {
        lru.clear();
        model.items.clear();
      }
      for (int each = 0; each < keys; ++each) ASSERT_EQ(id_of(lru.peek(each)), model.peek(each));
      ASSERT_TRUE(std::ranges::equal(lru.latest_first(), model.items, {}, &Item::id, &Item::id));
      ASSERT_EQ(lru.count(), model.items.size());
      const auto add_size = [](std::size_t sum, const Item& item) { return sum + item.size; };
      ASSERT_EQ(lru.size(), std::accumulate(model.items.begin(), model.items.end(), std::size_t{0}, add_size));
    }
  }
}

}  // namespace
}  // namespace warmline
