#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <utility>
#include <vector>

#include "base/time.hpp"

namespace warmline::router::sim {

using Action = std::function<void()>;

// Runs actions in the order of their times, and at equal times in the order in which they were set.
class Clock {
 public:
  [[nodiscard]] Seconds now() const { return now_; }

  void at(Seconds time, Action action) {
    events_.push_back({{std::max(time, now_).count(), ++count_}, std::move(action)});
    std::ranges::push_heap(events_, std::greater(), &Event::due);
  }

  void run() {
    while (!events_.empty()) {
      std::ranges::pop_heap(events_, std::greater(), &Event::due);
      const Event event = std::move(events_.back());
      events_.pop_back();
      now_ = Seconds(event.due.first);
      event.action();
    }
  }

 private:
  struct Event {
    std::pair<double, std::uint64_t> due;
    Action action;
  };

  Seconds now_{};
  std::uint64_t count_ = 0;
  std::vector<Event> events_;
};

}  // namespace warmline::router::sim
