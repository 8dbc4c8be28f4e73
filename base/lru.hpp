#pragma once

#include <cstddef>
#include <functional>
#include <list>
#include <ranges>
#include <unordered_map>
#include <utility>

namespace warmline {

// Entries in the order of their last use, for a cache that drops the least recently used. An entry names its keys with
// `for_each_key(visit)`, and they must not change. A key leads to the entry that was added with it last, until that
// entry goes. Not thread-safe.
template <typename Key, typename Entry, typename Hash = std::hash<Key>>
class Lru {
 public:
  [[nodiscard]] std::size_t count() const { return nodes_.size(); }
  // The sum of the entries' sizes, in the caller's unit.
  [[nodiscard]] std::size_t size() const { return size_; }
  [[nodiscard]] auto latest_first() const { return nodes_ | std::views::transform(&Node::entry); }

  // Null if the key is unknown. The order stays as it is.
  [[nodiscard]] const Entry* peek(const Key& key) const {
    const auto found = places_.find(key);
    return found == places_.end() ? nullptr : &found->second->entry;
  }

  // As peek, but the entry becomes the latest.
  const Entry* use(const Key& key) {
    const auto found = places_.find(key);
    if (found == places_.end()) return nullptr;
    nodes_.splice(nodes_.begin(), nodes_, found->second);
    return &nodes_.front().entry;
  }

  void add(Entry entry, std::size_t size) {
    nodes_.push_front({std::move(entry), size});
    size_ += size;
    nodes_.front().entry.for_each_key([&](const Key& key) { places_[key] = nodes_.begin(); });
  }

  void remove(const Key& key) {
    remove_if(key, [](const Entry&) { return true; });
  }

  void remove_if(const Key& key, auto condition) {
    const auto found = places_.find(key);
    if (found != places_.end() && condition(std::as_const(found->second->entry))) remove_at(found->second);
  }

  // The entry, which must exist, is returned, so that the caller can free it outside a lock.
  Entry remove_oldest() { return remove_at(std::prev(nodes_.end())); }

  void clear() {
    places_.clear();
    nodes_.clear();
    size_ = 0;
  }

 private:
  struct Node {
    Entry entry;
    std::size_t size = 0;
  };
  using Place = typename std::list<Node>::iterator;

  Entry remove_at(Place place) {
    Entry entry = std::move(place->entry);
    entry.for_each_key([&](const Key& key) {
      if (const auto found = places_.find(key); found != places_.end() && found->second == place) places_.erase(found);
    });
    size_ -= place->size;
    nodes_.erase(place);
    return entry;
  }

  std::list<Node> nodes_;  // the latest first
  std::unordered_map<Key, Place, Hash> places_;
  std::size_t size_ = 0;
};

}  // namespace warmline
