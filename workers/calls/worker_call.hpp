// The HTTP client that every call to a worker goes through, for a turn or not.
#pragma once

#include <atomic>
#include <memory>
#include <string>
#include <string_view>

#include "base/async.hpp"
#include "base/http/message.hpp"
#include "base/rope.hpp"
#include "workers/calls/peer.hpp"

namespace warmline::http {

// One request to a worker, over a connection from this thread's pool. The destructor gives the connection back if the
// response was read to its end, and otherwise closes it, which is what stops a worker.
class WorkerCall {
 public:
  struct Limits {
    config::Duration connect;
    config::Duration first_output;
    config::Duration gap;   // between outputs
    config::Duration idle;  // of the connection afterwards
    // If it changes before the first output, the call times out.
    const std::atomic<std::uint64_t>* outages = nullptr;
  };

  // The peer must outlive the call.
  WorkerCall(const Executor& executor, const workers::Peer& peer, const Limits& limits);
  WorkerCall(const WorkerCall&) = delete;
  WorkerCall& operator=(const WorkerCall&) = delete;
  WorkerCall(WorkerCall&&) = delete;
  WorkerCall& operator=(WorkerCall&&) = delete;
  ~WorkerCall();

  // Returns once the response's head is in.
  Task<> send(std::string_view method, std::string_view path, const Fields& fields, const Rope& body);
  [[nodiscard]] const Head& head() const;

  // Waits for more of the response's body, and appends it to `out`.
  Task<> read(std::string& out);
  [[nodiscard]] bool done() const;

  // Until this is called, all waiting counts against the time allowed for the first token. With a
  // `pause`, a change of `outages` still ends the call, once the output has paused for that long.
  void output_seen(std::optional<config::Duration> pause = {});
  // Makes the pending operation, or the next, throw.
  void cancel();

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace warmline::http
