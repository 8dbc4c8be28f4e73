#pragma once

#include <mutex>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "base/lru.hpp"
#include "base/time.hpp"
#include "workers/conversation.hpp"

// A front holds no text, but knows which conversations are active on each host.
namespace warmline::proxy {

// A conversation is active for so long after a turn.
inline constexpr Seconds active_time = std::chrono::minutes(10);

struct Resident {
  void for_each_key(auto visit) const { visit(keys.opening); }

  workers::FrontKeys keys;  // of its latest request
  std::string tenant;
  std::uint64_t worker = 0;  // its host's id
  Seconds used{};
  std::size_t tokens = 0;
  mutable bool has_turn = false;  // under way
  bool has_continued = false;     // most of the others will have no further turn
};

// Within a bound. Thread-safe.
class Residents {
 public:
  // It replaces the conversation's earlier turn.
  void note(Resident resident);
  // Unless the conversation has gone on since.
  void note_move(const workers::FrontKeys& keys, std::uint64_t worker);
  // Its next turn has begun. Until that ends, it stays counted where it was.
  void note_request(const workers::FrontKeys& keys);
  [[nodiscard]] bool is_latest(const workers::FrontKeys& keys);

  // The latest first.
  [[nodiscard]] std::vector<Resident> on(std::uint64_t worker, Seconds now);
  // Of those that have continued.
  [[nodiscard]] std::size_t count_on(std::uint64_t worker, Seconds now);

 private:
  // These need the lock.
  void remove(Key opening);
  void expire(Seconds now);

  std::mutex mutex_;
  Lru<Key, Resident, KeyHash> residents_;
  std::unordered_map<std::uint64_t, std::size_t> counts_;  // by worker
};

}  // namespace warmline::proxy
