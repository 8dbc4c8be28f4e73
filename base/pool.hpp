#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <mutex>

namespace warmline {

// Threads for what blocks on an engine or a disk. A job can take minutes, so the pool grows while all its threads are
// busy. Jobs start in order. Thread-safe.
class Pool {
 public:
  Pool();
  Pool(const Pool&) = delete;
  Pool& operator=(const Pool&) = delete;
  ~Pool();

  // What a job throws is logged.
  void post(std::function<void()> job);
  // Tells the jobs that can give up to do so, and waits until none is left. Later ones still run.
  void wind_down();
  [[nodiscard]] bool is_stopping() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

// Bounds the threads that one source of jobs takes. The other jobs wait in order, and hold no thread. Thread-safe.
class Lane {
 public:
  // The job must not throw. It may outlive the lane.
  void post(Pool& pool, std::size_t max_threads, std::function<void()> job);

 private:
  struct State {
    std::mutex mutex;
    std::deque<std::function<void()>> jobs;
    std::size_t threads = 0;
  };
  std::shared_ptr<State> state_ = std::make_shared<State>();
};

}  // namespace warmline
