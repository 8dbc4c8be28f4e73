#include "base/async.hpp"

#include <boost/asio/basic_waitable_timer.hpp>

namespace warmline::http {
namespace {
constexpr Clock::time_point never = Clock::time_point::max();
}

// Boost 1.81's any_completion_handler recurses without end when it is assigned, so the handler is shared instead.
Task<> Signal::wait() {
  const auto keep = [this](auto resume) {
    waiter_ = [shared = std::make_shared<decltype(resume)>(std::move(resume))] { std::move (*shared)(); };
  };
  return asio::async_initiate<decltype(use_task), void()>(keep, use_task);
}

void Signal::notify() {
  if (waiter_) asio::post(executor_, std::exchange(waiter_, nullptr));
}

void Signal::notify_now() {
  if (waiter_) std::exchange(waiter_, nullptr)();
}

struct Deadline::State : std::enable_shared_from_this<State> {
  State(const Executor& executor, std::function<void()> callback) : timer(executor), expired(std::move(callback)) {}

  void arm() {
    armed = due;
    timer.expires_at(due);
    timer.async_wait([weak = weak_from_this()](boost::system::error_code error) {
      const std::shared_ptr<State> self = weak.lock();
      if (self && !error) self->ring();
    });
  }

  void ring() {
    armed = never;
    if (due == never) return;
    if (due > Clock::now()) {
      arm();
      return;
    }
    due = never;
    expired();
  }

  asio::basic_waitable_timer<Clock, asio::wait_traits<Clock>, Executor> timer;
  std::function<void()> expired;
  Clock::time_point due = never;
  Clock::time_point armed = never;
};

Deadline::Deadline(const Executor& executor, std::function<void()> expired)
    : state_(std::make_shared<State>(executor, std::move(expired))) {}

Deadline::~Deadline() = default;

void Deadline::set(Clock::duration from_now) {
  state_->due = Clock::now() + from_now;
  if (state_->due < state_->armed) state_->arm();
}

void Deadline::clear() { state_->due = never; }

}  // namespace warmline::http
