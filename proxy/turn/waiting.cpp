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

Cancelled Waiting::cancelled() const {
  return [this] { return gone_.load(); };
}

http::Task<std::exception_ptr> Waiting::on_pool(std::function<void()> job) {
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
  pool_.post(run);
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

// An answer may be on its way when the wait is given up. It then finds no one, and what it grants is given back.
router::Scheduler::Callback Waiting::deliver_to(const std::shared_ptr<Answer>& answer) {
  return [this, weak = std::weak_ptr(answer), executor = client_.executor()](router::Scheduler::Answer given) {
    http::asio::post(executor, [this, weak, given = std::move(given)] {
      if (const auto waiter = weak.lock()) {
        *waiter = given;
        wake_.notify();
      }
    });
  };
}

http::Task<bool> Waiting::in_queue(router::Scheduler& scheduler, router::Ticket ticket, const Answer& answer,
                                   config::Duration limit) {
  const auto is_answered = [&] { return answer.has_value(); };
  co_await until(is_answered, limit);
  if (!answer) scheduler.cancel(ticket);
  require_client();
  if (answer && answer->refusal) throw Error(*answer->refusal);
  co_return answer.has_value();
}

http::Task<std::shared_ptr<void>> Waiting::load(ModelRuntime& model, std::uint64_t tenant,
                                                const config::Config& config) {
  const auto answer = std::make_shared<Answer>();
  const router::Scheduler::Admission admission =
      model.scheduler->ask_for_load(tenant, queue_limit(config), deliver_to(answer));
  if (admission.ticket == 0) co_return admission.answer.hold;
  model.note_demand();
  const bool is_answered = co_await in_queue(*model.scheduler, admission.ticket, *answer, config.timeouts.queue);
  if (!is_answered)
    throw Error(503, "queue_timeout", fmt::format("the model is still {}", name(model.residence().state)));
  co_return answer->value().hold;
}

http::Task<SharedLease> Waiting::lease(router::Scheduler& scheduler, const router::RouteRequest& request,
                                       const config::Config& config, std::function<void()> queued,
                                       config::Duration patience) {
  const auto answer = std::make_shared<Answer>();
  const router::Scheduler::Admission admission =
      scheduler.ask_for_lease(request, queue_limit(config), deliver_to(answer));
  if (admission.ticket == 0) co_return admission.answer.lease;
  if (queued) queued();
  const config::Duration limit = std::min(config.timeouts.queue, patience);
  const bool is_answered = co_await in_queue(scheduler, admission.ticket, *answer, limit);
  if (!is_answered) throw Error(503, "queue_timeout", "no slot came free in time");
  co_return answer->value().lease;
}

Waiting::Watch Waiting::watch(http::WorkerCall& call) {
  call_ = &call;
  if (client_.gone()) call.cancel();
  return {this, [](Waiting* waiting) { waiting->call_ = nullptr; }};
}

}  // namespace warmline::proxy
