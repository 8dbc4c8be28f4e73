#include "workers/calls/http_client.hpp"

#include <mutex>
#include <thread>
#include <utility>

#include <boost/asio/co_spawn.hpp>
#include <fmt/format.h>

#include "workers/calls/worker_call.hpp"

namespace warmline::workers {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t max_reply_bytes = 512 * config::mib;
constexpr auto idle_limit = 3s;  // engines close idle connections at 5 s
constexpr auto longest_wait_for_order = 5s;
constexpr auto cancel_poll = 25ms;

// The event loop of all such calls. It only moves bytes.
class CallLoop {
 public:
  static http::Executor executor() {
    static CallLoop loop;
    return loop.context_.get_executor();
  }

  CallLoop(const CallLoop&) = delete;
  CallLoop& operator=(const CallLoop&) = delete;
  ~CallLoop() {
    context_.stop();
    thread_.join();
  }

 private:
  CallLoop() = default;

  http::asio::io_context context_{1};
  http::asio::executor_work_guard<http::Executor> work_{context_.get_executor()};
  std::thread thread_{[this] { context_.run(); }};
};

// One call, between the loop that makes it and the caller that waits for it.
class PendingCall : public std::enable_shared_from_this<PendingCall> {
 public:
  explicit PendingCall(OnBytes on_bytes) : on_bytes_(std::move(on_bytes)) {}

  // The arguments must stay until the call has ended.
  void start(const Peer& peer, const http::WorkerCall::Limits& limits, std::string_view method, std::string_view path,
             const http::Fields& headers, const Rope& body) {
    http::asio::co_spawn(executor_, exchange(peer, limits, method, path, headers, body),
                         [self = shared_from_this()](const std::exception_ptr&) {
                           const std::scoped_lock lock(self->mutex_);
                           self->has_ended_ = true;
                           self->ended_.notify_all();
                         });
  }

  bool has_ended_within(std::optional<Seconds> limit) {
    std::unique_lock lock(mutex_);
    return ended_.wait(lock, [this] { return has_ended_; }, limit);
  }

  // Returns when the call has ended.
  void cancel() {
    http::asio::post(executor_, [self = shared_from_this()] {
      self->is_cancelled_ = true;
      if (self->call_) self->call_->cancel();
    });
    has_ended_within(std::nullopt);
  }

  std::atomic<bool> reply_has_begun = false;
  // Once it has ended.
  HttpReply reply;
  std::optional<Error> failure;

 private:
  http::Task<> exchange(const Peer& peer, const http::WorkerCall::Limits& limits, std::string_view method,
                        std::string_view path, const http::Fields& headers, const Rope& body) {
    try {
      http::WorkerCall& call = call_.emplace(executor_, peer, limits);
      if (is_cancelled_) call.cancel();
      co_await call.send(method, path, headers, body);
      reply.status = call.head().status;
      while (!call.done()) {
        if (std::max<std::uint64_t>(reply.body.size(), call.head().content_length.value_or(0)) > max_reply_bytes)
          throw worker_died("the reply is larger than 512 MiB");
        const std::size_t before = reply.body.size();
        co_await call.read(reply.body);
        if (on_bytes_) on_bytes_(std::string_view(reply.body).substr(before));
        reply_has_begun = true;
      }
    } catch (const Error& error) {
      failure = error;
    } catch (const std::exception& error) {
      failure = Error(503, "internal_error", error.what());
    }
    call_.reset();
  }

  OnBytes on_bytes_;
  http::Executor executor_ = CallLoop::executor();
  std::optional<http::WorkerCall> call_;
  bool is_cancelled_ = false;
  std::mutex mutex_;
  Condition ended_;
  bool has_ended_ = false;
};

}  // namespace

HttpReply HttpClient::request(std::string_view method, std::string_view path, std::string_view json,
                              const CallOptions& options, const OnBytes& on_bytes) const {
  const auto is_cancelled = [&] { return options.cancelled && options.cancelled(); };
  if (is_cancelled()) throw client_gone();
  const http::WorkerCall::Limits limits{.connect = std::min(connect_timeout_, options.timeout),
                                        .first_output = options.timeout,
                                        .idle = idle_limit,
                                        .outages = outages_};
  Rope body;
  body.refer(json);
  const auto call = std::make_shared<PendingCall>(on_bytes);
  call->start(peer_, limits, method, path, options.headers, body);
  const std::optional<Seconds> poll = options.cancelled ? std::optional(cancel_poll) : std::nullopt;
  for (const Stopwatch watch; !call->has_ended_within(poll);) {
    const bool keeps_order =
        options.keeps_order && !call->reply_has_begun && Seconds(watch.seconds()) < longest_wait_for_order;
    if (keeps_order || !is_cancelled()) continue;
    call->cancel();
    throw client_gone();
  }
  if (!call->failure) return std::move(call->reply);
  const Error& cause = *call->failure;
  throw Error(cause.fault(), cause.status(), cause.code(),
              fmt::format("{} {}{}: {}", method, peer_.url.text(), path,
                          cause.fault() == Fault::silent ? "no answer came in time" : cause.what()));
}

std::string body_of(HttpReply reply, std::string_view path) {
  if (reply.status == 200) return std::move(reply.body);
  const bool denied = reply.status == 401 || reply.status == 403;
  throw declined(fmt::format("{} answered {}{}", path, reply.status, denied ? ": check the worker's api_key" : ""),
                 reply.status);
}

}  // namespace warmline::workers
