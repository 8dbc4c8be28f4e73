#pragma once

#include <atomic>
#include <exception>
#include <functional>
#include <memory>

#include "proxy/fleet/dispatcher.hpp"
#include "proxy/http/exchange.hpp"
#include "proxy/http/worker_call.hpp"

namespace warmline::proxy {

struct Core;

// The ways in which a request waits without blocking its I/O thread. Most end early when the client leaves.
class Waiting {
 public:
  Waiting(Core& core, http::Exchange& client);
  Waiting(const Waiting&) = delete;
  Waiting& operator=(const Waiting&) = delete;
  ~Waiting();

  // Runs `job` on the pool, to its end, and rethrows what it threw.
  http::Task<> offload(std::function<void()> job);
  // Until the changes so far would outlast a crash of this process, or for a second if the disk lags. Never throws.
  http::Task<> until_written();
  // For jobs to poll.
  [[nodiscard]] std::function<bool()> cancelled() const;

  // Null if no worker can serve the wish. Throws Error if the queue is full or the wait too long.
  http::Task<SharedLease> lease(const router::Wish& wish);

  // Cancels the call if the client leaves while the result lives.
  using Watch = std::unique_ptr<Waiting, void (*)(Waiting*)>;
  [[nodiscard]] Watch watch(http::WorkerCall& call);

 private:
  void require_client() const;
  http::Task<std::exception_ptr> on_pool(std::function<void()> job);

  Core& core_;
  http::Exchange& client_;
  http::Signal wake_;
  http::WorkerCall* call_ = nullptr;
  std::atomic<bool> gone_ = false;
};

}  // namespace warmline::proxy
