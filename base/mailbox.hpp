// Takes one value from another thread to a coroutine that may have stopped waiting, on a loop that may have ended.
#pragma once

#include <memory>
#include <mutex>
#include <optional>

#include "base/async.hpp"

namespace warmline::http {

template <typename Value>
class Mailbox {
 public:
  explicit Mailbox(const Executor& executor) : executor_(executor), signal_(executor) { shared_->owner = this; }
  Mailbox(const Mailbox&) = delete;
  Mailbox& operator=(const Mailbox&) = delete;
  ~Mailbox() {
    const std::scoped_lock lock(shared_->mutex);
    shared_->owner = nullptr;
  }

  // The result may be called on any thread, at any time.
  std::function<void(std::optional<Value>)> sender() {
    return [shared = shared_](std::optional<Value> sent) {
      const std::scoped_lock lock(shared->mutex);
      if (shared->owner == nullptr) return;
      asio::post(shared->owner->executor_, [shared, sent = std::move(sent)]() mutable {
        if (shared->owner != nullptr) shared->owner->close(std::move(sent));
      });
    };
  }

  // Nothing if no value came within the limit, or before `close`.
  Task<std::optional<Value>> receive(Clock::duration limit) {
    Deadline deadline(executor_, [this] { close(); });
    deadline.set(limit);
    while (!is_closed_) co_await signal_.wait();
    co_return std::move(value_);
  }

  void close(std::optional<Value> sent = std::nullopt) {
    if (std::exchange(is_closed_, true)) return;
    value_ = std::move(sent);
    signal_.notify();
  }

 private:
  struct Shared {
    std::mutex mutex;
    Mailbox* owner = nullptr;
  };

  Executor executor_;
  Signal signal_;
  std::shared_ptr<Shared> shared_ = std::make_shared<Shared>();
  std::optional<Value> value_;
  bool is_closed_ = false;
};

}  // namespace warmline::http
