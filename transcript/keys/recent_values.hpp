#pragma once

#include <cstddef>
#include <list>
#include <memory>
#include <mutex>
#include <unordered_map>

#include "transcript/keys/key.hpp"

namespace warmline {

// Values by key, the least recently used of which go when their sizes pass a limit. Thread-safe.
template <typename Value>
class RecentValues {
 public:
  explicit RecentValues(std::size_t max_size) : max_size_(max_size) {}

  std::shared_ptr<const Value> find(Key key) {
    const std::scoped_lock lock(mutex_);
    const auto found = places_.find(key);
    if (found == places_.end()) return nullptr;
    entries_.splice(entries_.begin(), entries_, found->second);
    return found->second->value;
  }

  void put(Key key, std::shared_ptr<const Value> value, std::size_t size) {
    const std::scoped_lock lock(mutex_);
    if (const auto found = places_.find(key); found != places_.end()) erase(found->second);
    size_ += size;
    places_[key] = entries_.insert(entries_.begin(), {key, std::move(value), size});
    while (size_ > max_size_ && entries_.size() > 1) erase(std::prev(entries_.end()));
  }

  void clear() {
    const std::scoped_lock lock(mutex_);
    while (!entries_.empty()) erase(entries_.begin());
  }

 private:
  struct Entry {
    Key key;
    std::shared_ptr<const Value> value;
    std::size_t size = 0;
  };
  using Place = typename std::list<Entry>::iterator;

  void erase(Place place) {
    size_ -= place->size;
    places_.erase(place->key);
    entries_.erase(place);
  }

  std::size_t max_size_;
  std::size_t size_ = 0;
  std::mutex mutex_;
  std::list<Entry> entries_;
  std::unordered_map<Key, Place, KeyHash> places_;
};

}  // namespace warmline
