#include "proxy/turn/waiting.hpp"

namespace warmline::proxy {

using router::SharedLease;

Waiting::Waiting(workers::Pool& pool, http::Exchange& client) : pool_(pool), client_(client), wake_(client.executor()) {
  client.on_gone([this] {
    gone_ = true;
    if (call_ != nullptr) call_->cancel();
    wake_.notify();
  });
}

Waiting::~Waiting() { client_.on_gone(nullptr); }

void Waiting::require_client() const {
  if (client_.gone()) throw client_gone();
}

std::function<bool()> Waiting::cancelled() const {
  return [this] { return gone_.load(); };
}

http::Task<std::exception_ptr> Waiting::on_pool(std::function<void()> job) {
  bool done = false;
  std::exception_ptr thrown;
  pool_.post([&, executor = client_.executor()] {
    try {
      job();
    } catch (...) {
      thrown = std::current_exception();
    }
    http::asio::post(executor, [&] {
      done = true;
      wake_.notify();
    });
  });
  while (!done) co_await wake_.wait();
  co_return thrown;
}

http::Task<> Waiting::offload(std::function<void()> job) {
  const std::exception_ptr thrown = co_await on_pool(std::move(job));
  require_client();
  if (thrown) std::rethrow_exception(thrown);
}

http::Task<> Waiting::finish_on_pool(std::function<void()> job) {
  const std::exception_ptr thrown = co_await on_pool(std::move(job));
  if (thrown) std::rethrow_exception(thrown);
}

http::Task<SharedLease> Waiting::lease(router::Scheduler& scheduler, const router::RouteRequest& request,
                                       const config::Config& config) {
  // A grant may be on its way when the wait is given up. It then finds no one, and is given back.
  const auto answer = std::make_shared<std::optional<SharedLease>>();
  const auto granted = [this, weak = std::weak_ptr(answer), executor = client_.executor()](SharedLease lease) {
    http::asio::post(executor, [this, weak, lease = std::move(lease)] {
      if (const auto waiter = weak.lock()) {
        *waiter = lease;
        wake_.notify();
      }
    });
  };
  const router::Scheduler::Admission admission = scheduler.admit(request, queue_limit(config), granted);
  if (admission.ticket == 0) co_return admission.lease;

  bool expired = false;
  http::Deadline deadline(client_.executor(), [&] {
    expired = true;
    wake_.notify();
  });
  deadline.set(config.timeouts.queue);
  while (!*answer && !expired && !client_.gone()) co_await wake_.wait();
  if (!*answer) scheduler.cancel(admission.ticket);
  require_client();
  if (!*answer) throw Error(503, "queue_timeout", "no slot came free in time");
  co_return **answer;
}

Waiting::Watch Waiting::watch(http::WorkerCall& call) {
  call_ = &call;
  if (client_.gone()) call.cancel();
  return {this, [](Waiting* waiting) { waiting->call_ = nullptr; }};
}

}  // namespace warmline::proxy
