#include "proxy/turn/waiting.hpp"

#include <algorithm>

namespace warmline::proxy {

using router::SharedLease;

Waiting::Waiting(Pool& pool, http::Exchange& client) : pool_(pool), client_(client), wake_(client.executor()) {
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

http::Task<std::exception_ptr> Waiting::on_pool(std::function<void()> job, Lane* lane, std::size_t max_threads) {
  bool done = false;
  std::exception_ptr thrown;
  const auto run = [&, executor = client_.executor()] {
    try {
      job();
    } catch (...) {
      thrown = std::current_exception();
    }
    http::asio::post(executor, [&] {
      done = true;
      wake_.notify();
    });
  };
  lane == nullptr ? pool_.post(run) : lane->post(pool_, max_threads, run);
  while (!done) co_await wake_.wait();
  co_return thrown;
}

http::Task<> Waiting::offload(std::function<void()> job) {
  const std::exception_ptr thrown = co_await on_pool(std::move(job));
  require_client();
  if (thrown) std::rethrow_exception(thrown);
}

http::Task<> Waiting::offload(Lane& lane, std::size_t max_threads, std::function<void()> job) {
  const std::exception_ptr thrown = co_await on_pool(std::move(job), &lane, max_threads);
  require_client();
  if (thrown) std::rethrow_exception(thrown);
}

http::Task<> Waiting::call_engines(const Model& model, std::function<void()> job) {
  constexpr std::size_t most_for_a_model = 128;
  const std::size_t threads = Worker::usual_calls * std::max<std::size_t>(model.workers()->size(), 1);
  return offload(model.engine_calls, std::min(threads, most_for_a_model), std::move(job));
}

http::Task<> Waiting::finish_on_pool(std::function<void()> job) {
  const std::exception_ptr thrown = co_await on_pool(std::move(job));
  if (thrown) std::rethrow_exception(thrown);
}

http::Task<> Waiting::until(std::function<bool()> is_over, config::Duration limit) {
  bool expired = false;
  http::Deadline deadline(client_.executor(), [&] {
    expired = true;
    wake_.notify();
  });
  deadline.set(limit);
  while (!is_over() && !expired && !client_.gone()) co_await wake_.wait();
}

http::Task<> Waiting::pause(config::Duration time) {
  const auto never = [] { return false; };
  co_await until(never, time);
  require_client();
}

http::Task<std::unique_ptr<Loader::Claim>> Waiting::load(Loader& loader, const SharedModel& model,
                                                         std::string_view tenant, const config::Config& config) {
  const auto alive = std::make_shared<bool>();
  const auto decided = [this, weak = std::weak_ptr(alive), executor = client_.executor()] {
    http::asio::post(executor, [this, weak] {
      if (!weak.expired()) wake_.notify();
    });
  };
  std::unique_ptr<Loader::Claim> claim = loader.claim(model, tenant, decided);
  if (!claim) co_return nullptr;
  const auto is_decided = [&] { return !claim->is_waiting(); };
  if (!is_decided()) co_await until(is_decided, config.timeouts.queue);
  require_client();
  if (!is_decided())
    throw Error(503, "queue_timeout", fmt::format("the model is still {}", name(model->residence().state)));
  if (const std::optional<Error>& refusal = claim->refusal()) throw Error(*refusal);
  co_return claim;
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

  const auto is_answered = [&] { return answer->has_value(); };
  co_await until(is_answered, config.timeouts.queue);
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
