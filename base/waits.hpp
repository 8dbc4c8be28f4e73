// The ways to wait in which a job of the pool holds no thread. On any other thread they block.
#pragma once

#include <condition_variable>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <optional>

#include "base/clock.hpp"
#include "base/pool.hpp"

namespace warmline {

// Asked now and then during a wait, which ends once it says true. It may be empty.
using Cancelled = std::function<bool()>;

void pause(Seconds time);

// Runs what a library blocks in for long, such as a download, and rethrows what that threw. The caller bounds how many
// run at once.
void on_own_thread(const std::function<void()>& work);

// As std::condition_variable, but the mutex must be held to notify too.
class Condition {
 public:
  // Returns whether `holds` came true within the limit.
  template <typename Test>
  bool wait(std::unique_lock<std::mutex>& lock, Test holds, std::optional<Seconds> limit = std::nullopt) {
    const Seconds end = steady_now() + limit.value_or(Seconds());
    while (!holds()) {
      if (limit && (limit = end - steady_now()) <= Seconds()) return false;
      sleep(lock, limit);
    }
    return true;
  }
  void notify_all();

 private:
  void sleep(std::unique_lock<std::mutex>& lock, std::optional<Seconds> limit);

  std::condition_variable threads_;
  std::list<Pool::Job*> jobs_;
};

// Lets a fixed number of callers in at once, in their order. With one place it is a mutex that a job may hold while it
// waits. Thread-safe.
class Semaphore {
 public:
  // Gives its place back when it is destroyed.
  using Pass = std::unique_ptr<Semaphore, void (*)(Semaphore*)>;

  explicit Semaphore(std::size_t places = 1) : free_(places) {}

  // Null if the wait was cancelled.
  [[nodiscard]] Pass enter(const Cancelled& cancelled = {});
  [[nodiscard]] bool is_full() const;

 private:
  struct Waiter {
    Condition admitted;
    bool has_place = false;
  };

  void leave();

  mutable std::mutex mutex_;
  std::size_t free_;
  std::list<Waiter*> waiters_;
};

// Runs `work` as `count` jobs at once, and returns when all have ended. Rethrows the first failure.
void run_together(Pool& pool, std::size_t count, const std::function<void()>& work);

}  // namespace warmline
