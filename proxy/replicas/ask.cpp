#include "proxy/replicas/ask.hpp"

#include <mutex>

#include <boost/asio/this_coro.hpp>

namespace warmline::proxy {
namespace {

using ValkeyReply = router::Valkey::Reply;

// Takes a reply from Valkey's thread to a coroutine that may have stopped waiting, on a loop that may have ended.
class Mailbox {
 public:
  explicit Mailbox(const http::Executor& executor) : signal(executor), shared_(std::make_shared<Shared>()) {
    shared_->owner = this;
    shared_->executor = executor;
  }
  Mailbox(const Mailbox&) = delete;
  Mailbox& operator=(const Mailbox&) = delete;
  ~Mailbox() {
    const std::scoped_lock lock(shared_->mutex);
    shared_->owner = nullptr;
  }

  std::function<void(ValkeyReply)> sender() {
    return [shared = shared_](ValkeyReply sent) {
      const std::scoped_lock lock(shared->mutex);
      if (shared->owner == nullptr) return;
      http::asio::post(*shared->executor, [shared, sent = std::move(sent)]() mutable {
        if (shared->owner != nullptr) shared->owner->close(std::move(sent));
      });
    };
  }

  void close(ValkeyReply sent) {
    if (std::exchange(closed, true)) return;
    reply = std::move(sent);
    signal.notify();
  }

  http::Signal signal;
  ValkeyReply reply;
  bool closed = false;

 private:
  struct Shared {
    std::mutex mutex;
    Mailbox* owner = nullptr;
    std::optional<http::Executor> executor;
  };
  std::shared_ptr<Shared> shared_;
};

}  // namespace

http::Task<ValkeyReply> ask(router::Valkey& valkey, router::Valkey::Command command) {
  if (!valkey.responsive()) co_return std::nullopt;
  const http::Executor executor = co_await http::asio::this_coro::executor;
  Mailbox mailbox(executor);
  http::Deadline deadline(executor, [&] { mailbox.close(std::nullopt); });
  deadline.set(valkey.timeout());
  valkey.send(std::move(command), mailbox.sender());
  while (!mailbox.closed) co_await mailbox.signal.wait();
  co_return std::move(mailbox.reply);
}

}  // namespace warmline::proxy
