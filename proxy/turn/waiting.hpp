#pragma once

#include <atomic>
#include <exception>
#include <functional>
#include <memory>

#include "base/pool.hpp"
#include "proxy/http/exchange.hpp"
#include "proxy/models/loader.hpp"
#include "router/queue/scheduler.hpp"
#include "workers/worker_call.hpp"

namespace warmline::proxy {

// Even without the disk, work on so long a request would hold up the other connections of its event loop.
inline bool is_huge(std::string_view body) { return body.size() > 2 * config::mib; }

// Runs a job that uses the store here and now, unless it would wait for the disk. Then it returns false, and the job is
// to be run again on the pool.
template <typename Job>
[[nodiscard]] bool ran_in_memory(const Job& job) {
  try {
    const router::MemoryOnly scope;
    job();
    return true;
  } catch (const router::MemoryOnly::WouldBlock&) {
    return false;
  }
}

// The ways in which a request waits without blocking its I/O thread. Most end early when the client leaves.
class Waiting {
 public:
  Waiting(Pool& pool, http::Exchange& client);
  Waiting(const Waiting&) = delete;
  Waiting& operator=(const Waiting&) = delete;
  ~Waiting();

  // Runs `job` on the pool, to its end, and rethrows what it threw.
  http::Task<> offload(std::function<void()> job);
  // The same, once fewer than `max_threads` of the lane's jobs are running.
  http::Task<> offload(Lane& lane, std::size_t max_threads, std::function<void()> job);
  // The same for a job that calls the model's engines, so that one which hangs takes no threads from other models.
  http::Task<> call_engines(const Model& model, std::function<void()> job);
  // As the first, but the request goes on even if its client has left.
  http::Task<> finish_on_pool(std::function<void()> job);
  http::Task<> pause(config::Duration time);
  // For jobs to poll.
  [[nodiscard]] std::function<bool()> cancelled() const;

  // Null if no worker can serve the request. Throws Error if the queue is full or the wait too long.
  http::Task<router::SharedLease> lease(router::Scheduler& scheduler, const router::RouteRequest& request,
                                        const config::Config& config);

  // Returns once the model is loaded; null if it needs no loading. Throws Error if it fails, or the wait is too long.
  http::Task<std::unique_ptr<Loader::Claim>> load(Loader& loader, const SharedModel& model, std::string_view tenant,
                                                  const config::Config& config);

  // Cancels the call if the client leaves while the result lives.
  using Watch = std::unique_ptr<Waiting, void (*)(Waiting*)>;
  [[nodiscard]] Watch watch(http::WorkerCall& call);

 private:
  void require_client() const;
  // Until `is_over`, the limit, or the client's leaving.
  http::Task<> until(std::function<bool()> is_over, config::Duration limit);
  http::Task<std::exception_ptr> on_pool(std::function<void()> job, Lane* lane = nullptr, std::size_t max_threads = 0);

  Pool& pool_;
  http::Exchange& client_;
  http::Signal wake_;
  http::WorkerCall* call_ = nullptr;
  std::atomic<bool> gone_ = false;
};

}  // namespace warmline::proxy
