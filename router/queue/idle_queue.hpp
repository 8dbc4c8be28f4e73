#pragma once

#include <algorithm>
#include <functional>
#include <list>
#include <memory>
#include <optional>
#include <string>

#include "base/time.hpp"

// The lowest class of a model's queue: prefills of prompts that are likely to come, for workers with capacity to spare.
namespace warmline::router {

struct IdleWork {
  std::string tenant;
  Seconds used{};                      // when its prompt last came. The latest goes first
  std::optional<std::size_t> only;     // the worker that is to do it
  std::optional<std::size_t> owed_by;  // the worker whose drain waits for it
  // Makes the prompt and prefills it, until `is_dropped` says true. False if that has to be tried again.
  std::function<bool(const IdleWork& self, const std::function<bool()>& is_dropped)> run;
};

// Work stays in the queue while it is under way. Not thread-safe.
class IdleQueue {
 public:
  struct Entry {
    IdleWork work;
    std::optional<std::size_t> worker;  // that has begun it, and so holds the start of its prompt
    Seconds added{};
    Seconds retry_at{};
  };
  using SharedEntry = std::shared_ptr<Entry>;

  void add(IdleWork work, Seconds now) {
    note_progress(now);
    const auto older = std::ranges::find_if(queue_, [&](const auto& other) { return other->work.used < work.used; });
    const std::optional<std::size_t> only = work.only;
    queue_.insert(older, std::make_shared<Entry>(Entry{std::move(work), only, now}));
    if (queue_.size() > max_size) queue_.pop_back();
  }

  // The first work that `can_start` on its worker. Work without one is placed a piece at a time, so that each
  // placement sees those before it.
  template <typename Test>
  SharedEntry begin(Seconds now, Test can_start) {
    if (under_way_.size() >= most_at_once) return nullptr;
    const auto next = std::ranges::find_if(queue_, [&](const SharedEntry& entry) {
      const auto is_rival = [&](const SharedEntry& other) { return other->worker == entry->worker; };
      return now >= entry->retry_at && std::ranges::none_of(under_way_, is_rival) && can_start(entry->worker);
    });
    return next == queue_.end() ? nullptr : under_way_.emplace_back(*next);
  }

  // Null unless that work is under way.
  [[nodiscard]] Entry* entry_of(const IdleWork& work) const {
    const auto found = std::ranges::find_if(under_way_, [&](const auto& entry) { return &entry->work == &work; });
    return found == under_way_.end() ? nullptr : found->get();
  }

  // A worker's rest after its work counts too, so the time may lie ahead.
  void note_progress(Seconds until) { last_progress_ = std::max(last_progress_, until); }

  void end(const SharedEntry& entry, bool is_done, Seconds now) {
    under_way_.remove(entry);
    entry->retry_at = now + retry_pause;
    if (!is_done && now - entry->added < longest_trying) return;
    queue_.remove(entry);
    note_progress(now);
  }

  // What the worker had begun may go to any other.
  void leave(std::size_t worker) {
    for (const SharedEntry& entry : queue_) {
      if (entry->worker == worker && std::ranges::count(under_way_, entry) == 0) entry->worker = entry->work.only;
    }
  }

  // Returns whether work under way is among those dropped.
  template <typename Test>
  bool drop(Test is_unwanted) {
    const auto matches = [&](const SharedEntry& entry) { return is_unwanted(entry->work); };
    queue_.remove_if(matches);
    return std::ranges::any_of(under_way_, matches);
  }

  [[nodiscard]] bool empty() const { return queue_.empty(); }
  [[nodiscard]] bool has(const SharedEntry& entry) const { return std::ranges::count(queue_, entry) > 0; }

  // Whether work for this worker's drain is under way, or waits and has had a worker lately.
  [[nodiscard]] bool holds_up(std::size_t worker, Seconds now) const {
    const auto is_owed = [&](const SharedEntry& entry) { return entry->work.owed_by == worker; };
    return std::ranges::any_of(under_way_, is_owed) ||
           (now - last_progress_ < drain_patience && std::ranges::any_of(queue_, is_owed));
  }

 private:
  static constexpr std::size_t max_size = 1024;
  static constexpr std::size_t most_at_once = 8;
  static constexpr Seconds retry_pause{0.1};
  // A busy engine may get nowhere in the time that it is given.
  static constexpr Seconds longest_trying = std::chrono::minutes(5);
  static constexpr Seconds drain_patience{5};

  std::list<SharedEntry> queue_;
  std::list<SharedEntry> under_way_;
  Seconds last_progress_{};
};

}  // namespace warmline::router
