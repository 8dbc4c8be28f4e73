// Work that recurs on the pool, at most once at a time.
#pragma once

#include <atomic>
#include <functional>
#include <optional>

#include "base/clock.hpp"
#include "base/pool.hpp"
#include "base/scope_exit.hpp"

namespace warmline::proxy {

// For one thread. It must outlive its runs.
class PeriodicJob {
 public:
  PeriodicJob(Seconds interval, std::function<void()> work) : interval_(interval), work_(std::move(work)) {}

  void start_if_due(Pool& pool) {
    if ((last_start_ && steady_now() - *last_start_ < interval_) || is_running_.exchange(true)) return;
    last_start_ = steady_now();
    pool.post([this] {
      const ScopeExit done([this] { is_running_ = false; });
      work_();
    });
  }

  [[nodiscard]] bool is_running() const { return is_running_; }

 private:
  Seconds interval_;
  std::function<void()> work_;
  std::atomic<bool> is_running_ = false;
  std::optional<Seconds> last_start_;
};

}  // namespace warmline::proxy
