#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include <boost/unordered/unordered_flat_map.hpp>

#include "transcript/keys/key.hpp"

namespace warmline::router {

// A bounded table that forgets the half that was used least recently. Values lie in the order of their coming, so
// those of one conversation tend to lie together, and are found without hashing. A pointer or reference lasts until the
// next call.
template <typename Value>
class Generations {
 public:
  explicit Generations(std::size_t max_size) : half_(max_size / 2) {}

  // Does not count as a use.
  [[nodiscard]] const Value* peek(Key key) const {
    for (const Generation* generation : {&young_, &old_}) {
      const auto found = generation->places.find(key);
      if (found != generation->places.end()) return &generation->entries[found->second].value;
    }
    return nullptr;
  }

  Value* find(Key key) {
    if (key && next_ < young_.entries.size() && young_.entries[next_].key == key) return &young_.entries[next_++].value;
    if (const auto found = young_.places.find(key); found != young_.places.end()) {
      next_ = found->second;
      return &young_.entries[next_++].value;
    }
    const auto found = old_.places.find(key);
    if (found == old_.places.end()) return nullptr;
    Value value = std::move(old_.entries[found->second].value);
    old_.places.erase(found);
    return &add(key, std::move(value));
  }

  Value& operator[](Key key) {
    Value* known = find(key);
    return known != nullptr ? *known : add(key, {});
  }

  void erase(Key key) {
    if (const auto found = young_.places.find(key); found != young_.places.end())
      young_.entries[found->second].key = {};
    young_.places.erase(key);
    old_.places.erase(key);
  }

  [[nodiscard]] std::size_t size() const { return young_.places.size() + old_.places.size(); }

 private:
  struct Entry {
    Key key;
    Value value;
  };
  struct Generation {
    boost::unordered_flat_map<Key, std::uint32_t, KeyHash> places;
    std::vector<Entry> entries;
  };

  Value& add(Key key, Value value) {
    if (young_.entries.size() >= half_) {
      std::swap(young_, old_);
      young_.places.clear();
      young_.entries.clear();
    }
    young_.entries.reserve(half_);  // only what is written takes memory
    young_.places.emplace(key, static_cast<std::uint32_t>(young_.entries.size()));
    return young_.entries.emplace_back(Entry{key, std::move(value)}).value;
  }

  std::size_t half_;
  Generation young_;
  Generation old_;
  std::size_t next_ = 0;  // the young entry after the one that was found last
};

}  // namespace warmline::router
