#pragma once

#include <functional>
#include <memory>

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

}  // namespace warmline
