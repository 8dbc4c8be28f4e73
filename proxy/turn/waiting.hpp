// How a request waits for a job, the queue or a time without blocking its event loop.
#pragma once

#include <atomic>
#include <exception>
#include <functional>
#include <memory>

#include "base/pool.hpp"
#include "proxy/http/exchange.hpp"
#include "proxy/models/runtime.hpp"
#include "router/queue/scheduler.hpp"
#include "workers/calls/worker_call.hpp"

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

// Most waits end early when the client leaves.
class Waiting {
 public:
  Waiting(Pool& pool, http::Exchange& client);
  Waiting(const Waiting&) = delete;
  Waiting& operator=(const Waiting&) = delete;
  ~Waiting();

  // Runs `job` on the pool, to its end, and rethrows what it threw.
  http::Task<> offload(std::function<void()> job);
  // The same, but the request goes on even if its client has left.
  http::Task<> finish_on_pool(std::function<void()> job);
  http::Task<> pause(config::Duration time);
  // For jobs to poll.
  [[nodiscard]] Cancelled cancelled() const;

  // Null if no worker can serve the request. Throws Error if the queue is full or the wait too long.
  // `queued` is called if the request has to wait. `patience` may shorten that wait.
  http::Task<router::SharedLease> lease(router::Scheduler& scheduler, const router::RouteRequest& request,
                                        const config::Config& config, std::function<void()> queued = {},
                                        config::Duration patience = config::Duration::max());

  // Returns what keeps the model loaded, once it is. Throws Error if the load fails, and as above.
  http::Task<std::shared_ptr<void>> load(ModelRuntime& model, std::uint64_t tenant, const config::Config& config);

  // Cancels the call if the client leaves while the result lives.
  using Watch = std::unique_ptr<Waiting, void (*)(Waiting*)>;
  [[nodiscard]] Watch watch(http::WorkerCall& call);

 private:
  void require_client() const;
  // Until `is_over`, the limit, or the client's leaving.
  http::Task<> until(std::function<bool()> is_over, config::Duration limit);
  http::Task<std::exception_ptr> on_pool(std::function<void()> job);
  using Answer = std::optional<router::Scheduler::Answer>;
  [[nodiscard]] router::Scheduler::Callback deliver_to(const std::shared_ptr<Answer>& answer);
  // Until the queued request is answered. False if it was not in time.
  http::Task<bool> in_queue(router::Scheduler& scheduler, router::Ticket ticket, const Answer& answer,
                            config::Duration limit);

  Pool& pool_;
  http::Exchange& client_;
  http::Signal wake_;
  http::WorkerCall* call_ = nullptr;
  std::atomic<bool> gone_ = false;
};

}  // namespace warmline::proxy
