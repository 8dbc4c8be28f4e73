#pragma once

#include <atomic>
#include <memory>
#include <string>
#include <string_view>

#include "base/async.hpp"
#include "base/http/message.hpp"
#include "base/http/tls.hpp"
#include "base/rope.hpp"
#include "config/config.hpp"

namespace warmline::http {

// One POST to a worker, over a connection from this thread's pool. The destructor gives the connection back if the
// response was read to its end, and otherwise closes it, which is what stops a worker.
class WorkerCall {
 public:
  // `tls` is null for plain HTTP. The arguments must outlive the call. If `stalls` changes before the first output, the
  // call times out.
  WorkerCall(const Executor& executor, const config::Url& url, const std::shared_ptr<const TlsContext>& tls,
             const config::Timeouts& timeouts, const std::atomic<std::uint64_t>& stalls);
  WorkerCall(const WorkerCall&) = delete;
  WorkerCall& operator=(const WorkerCall&) = delete;
  WorkerCall(WorkerCall&&) = delete;
  WorkerCall& operator=(WorkerCall&&) = delete;
  ~WorkerCall();

  // Returns once the response's head is in.
  Task<> post(std::string_view path, const Fields& fields, const Rope& body);
  [[nodiscard]] const Head& head() const;

  // Waits for more of the response's body, and appends it to `out`.
  Task<> read(std::string& out);
  [[nodiscard]] bool done() const;

  // Until this is called, all waiting counts against the time allowed for the first token.
  void output_seen();
  // Makes the pending operation, or the next, throw.
  void cancel();

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace warmline::http
