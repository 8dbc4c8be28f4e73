#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>

#include "router/caches/block_index.hpp"
#include "workers/batching/protocol.hpp"

namespace warmline::workers::batching {

// Subscribes to the KV events of one worker's ranks, on a thread of its own, and has them replayed where it missed
// some.
class EventFollower {
 public:
  // Gets a rank's events in order. False ends the following.
  using Sink = std::function<bool(std::size_t rank, std::span<const router::KvEvent> events)>;

  // `sources` has an entry for each rank.
  EventFollower(std::string host, std::vector<EventSource> sources, Sink sink);
  EventFollower(const EventFollower&) = delete;
  EventFollower& operator=(const EventFollower&) = delete;
  ~EventFollower();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace warmline::workers::batching
