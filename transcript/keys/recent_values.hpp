#pragma once

#include <cstddef>
#include <memory>
#include <mutex>

#include "base/lru.hpp"
#include "transcript/keys/key.hpp"

namespace warmline {

// Values by key, the least recently used of which go when their sizes pass a limit. Thread-safe.
template <typename Value>
class RecentValues {
 public:
  explicit RecentValues(std::size_t max_size) : max_size_(max_size) {}

  std::shared_ptr<const Value> find(Key key) {
    const std::scoped_lock lock(mutex_);
    const Entry* entry = entries_.use(key);
    return entry != nullptr ? entry->value : nullptr;
  }

  void put(Key key, std::shared_ptr<const Value> value, std::size_t size) {
    const std::scoped_lock lock(mutex_);
    entries_.remove(key);
    entries_.add({key, std::move(value)}, size);
    while (entries_.size() > max_size_ && entries_.count() > 1) entries_.remove_oldest();
  }

  void clear() {
    const std::scoped_lock lock(mutex_);
    entries_.clear();
  }

 private:
  struct Entry {
    Key key;
    std::shared_ptr<const Value> value;

    void for_each_key(auto visit) const { visit(key); }
  };

  std::size_t max_size_;
  std::mutex mutex_;
  Lru<Key, Entry, KeyHash> entries_;
};

}  // namespace warmline
