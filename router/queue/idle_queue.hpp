// The lowest class of a model's queue: prefills of prompts that are likely to come, for workers with nothing to do.
#pragma once

#include <algorithm>
#include <functional>
#include <list>
#include <memory>
#include <optional>
#include <string>

#include "base/time.hpp"

namespace warmline::router {

struct IdleWork {
  std::string tenant;
  Seconds used{};                      // when its prompt last came. The latest goes first
  std::optional<std::size_t> only;     // the worker that is to do it
  std::optional<std::size_t> owed_by;  // the worker whose drain waits for it
  // Makes the prompt and prefills it, until `is_dropped` says true. False if that has to be tried again.
  std::function<bool(const std::function<bool()>& is_dropped)> run;
};

using SharedIdleWork = std::shared_ptr<const IdleWork>;

// One piece of work is under way at a time, and stays in the queue meanwhile. Not thread-safe.
class IdleQueue {
 public:
  void add(IdleWork work, Seconds now) {
    last_progress_ = now;
    const auto older = std::ranges::find_if(queue_, [&](const auto& other) { return other->used < work.used; });
    queue_.insert(older, std::make_shared<const IdleWork>(std::move(work)));
    if (queue_.size() > max_size) queue_.pop_back();
  }

  // The first work that `can_start`, unless some is under way.
  template <typename Test>
  SharedIdleWork begin(Seconds now, Test can_start) {
    if (under_way_ || now < retry_at_) return nullptr;
    const auto next = std::ranges::find_if(queue_, [&](const auto& work) { return can_start(*work); });
    return next == queue_.end() ? nullptr : under_way_ = *next;
  }

  void end(bool is_done, Seconds now) {
    if (is_done) {
      queue_.remove(under_way_);
      last_progress_ = now;
    } else {
      retry_at_ = now + retry_pause;
    }
    under_way_ = nullptr;
  }

  // Returns whether the work under way is among those dropped.
  template <typename Test>
  bool drop(Test is_unwanted) {
    queue_.remove_if([&](const auto& work) { return is_unwanted(*work); });
    return under_way_ && is_unwanted(*under_way_);
  }

  [[nodiscard]] bool has(const SharedIdleWork& work) const { return std::ranges::count(queue_, work) > 0; }

  // Whether work for this worker's drain is under way, or waits and has had idle time lately.
  [[nodiscard]] bool holds_up(std::size_t worker, Seconds now) const {
    const auto is_owed = [&](const SharedIdleWork& work) { return work && work->owed_by == worker; };
    return is_owed(under_way_) || (now - last_progress_ < drain_patience && std::ranges::any_of(queue_, is_owed));
  }

 private:
  static constexpr std::size_t max_size = 1024;
  static constexpr Seconds retry_pause{0.1};
  static constexpr Seconds drain_patience{5};

  std::list<SharedIdleWork> queue_;
  SharedIdleWork under_way_;
  Seconds last_progress_{};
  Seconds retry_at_{};
};

}  // namespace warmline::router
