#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>

#include "base/time.hpp"

namespace warmline::proxy {

// Keeps a worker out of service that fails requests while it passes its health checks. When it returns, one more
// failure ejects it for twice as long, and one answer clears its record. Thread-safe.
class Ejection {
 public:
  void note_answer() {
    if (failures_.load(std::memory_order_relaxed) != 0) failures_ = doublings_ = 0;
  }
  // Returns how many it has failed in a row.
  std::size_t note_failure() { return ++failures_; }

  // Returns for how long.
  Seconds begin(Seconds now, Seconds first_time) {
    const Seconds time = first_time * (1U << std::min(doublings_++, max_doublings));
    end_ = now + time;
    return time;
  }
  [[nodiscard]] bool holds(Seconds now) const { return now < end_.load(); }

 private:
  static constexpr std::size_t max_doublings = 5;

  std::atomic<std::size_t> failures_ = 0;
  std::atomic<std::size_t> doublings_ = 0;
  std::atomic<Seconds> end_{};
};

}  // namespace warmline::proxy
