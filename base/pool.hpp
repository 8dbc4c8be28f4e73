// The few threads that do disk and CPU work, and the jobs that run on them.
#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "base/time.hpp"

namespace warmline {

// A job is a coroutine with a stack of its own. While it waits in one of the ways in base/waits.hpp it holds no thread,
// and it may go on with another thread. So it must not hold a std::mutex over such a wait. Jobs start in order.
// Thread-safe.
class Pool {
 public:
  class Job;

  // By default, a few threads more than the machine has cores.
  explicit Pool(std::optional<std::size_t> threads = std::nullopt);
  Pool(const Pool&) = delete;
  Pool& operator=(const Pool&) = delete;
  ~Pool();

  // What a job throws is logged.
  void post(std::function<void()> job);
  // Tells the jobs that can give up to do so, and waits until none is left. Later ones still run.
  void wind_down();
  [[nodiscard]] bool is_stopping() const;

  // The job that calls this, or null on a thread of no pool.
  [[nodiscard]] static Job* current();
  // Suspends the calling job until it is woken or `limit` has passed. It may also return for no reason.
  static void suspend(std::optional<Seconds> limit);
  // If the job is running, its next suspension ends at once.
  static void wake(Job& job);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace warmline
