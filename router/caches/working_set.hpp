#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "base/time.hpp"

namespace warmline::router {

// The conversations that rest between turns in one KV cache. The engine evicts the least recently used tokens, so a
// conversation is whole while it and all that was used since fit. Sizes leave out what conversations share.
class WorkingSet {
 public:
  static constexpr std::size_t max_entries = 512;

  struct Entry {
    std::uint64_t conversation = 0;  // 0: a request that nothing follows
    std::size_t tokens = 0;
    Seconds ended{};
    Seconds pause{};    // that is expected before its next turn
    Seconds reply{};    // how long its last one took
    double chance = 0;  // that it has a next turn
  };

  struct Found {
    Entry entry;
    std::size_t newer_tokens = 0;
  };

  // Of those that are expected back soon.
  struct UnderWay {
    double conversations = 0;  // each by its chance
    std::size_t tokens = 0;
    double tokens_per_second = 0;  // that they would need prefilled if none of them stayed cached
  };

  void rest(const Entry& entry);
  [[nodiscard]] std::optional<Found> find(std::uint64_t conversation) const;
  void wake(std::uint64_t conversation);
  [[nodiscard]] UnderWay under_way(Seconds now) const;
  void clear() { entries_.clear(); }

  // The capacity in tokens; 0 while it is unknown.
  [[nodiscard]] std::size_t capacity() const { return capacity_ == 0 ? 0 : std::max(capacity_, proven_); }
  void tell_capacity(std::size_t tokens);
  // A conversation came back `depth` tokens deep in the cache, and had lost this many of its own.
  void learn(std::size_t depth, std::size_t lost);

 private:
  std::vector<Entry> entries_;  // the least recently used first
  std::size_t capacity_ = 0;
  std::size_t proven_ = 0;  // by hits, which may come from a tier that the engine does not tell of
  bool told_ = false;
};

}  // namespace warmline::router
