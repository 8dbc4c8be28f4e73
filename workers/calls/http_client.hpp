// Calls whose reply is wanted whole. An event loop makes them, and a job that waits for one holds no thread.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "base/error.hpp"
#include "base/waits.hpp"
#include "workers/calls/peer.hpp"

namespace warmline::workers {

struct HttpReply {
  int status = 0;
  std::string body;
};

struct CallOptions {
  std::chrono::milliseconds timeout{30'000};  // for the whole call
  Cancelled cancelled;                        // true closes the connection
  http::Fields headers;
  // A worker may act on a call whose connection has closed, and even after the next call. With this, one that was sent
  // is cancelled only once its reply has begun, or after a wait in which the worker has surely queued it.
  bool keeps_order = false;
};

// Gets a reply's body as it arrives. It runs on the event loop of all calls, so it must not block. It may be empty.
using OnBytes = std::function<void(std::string_view bytes)>;

// Any HTTP status is a reply; everything else throws Error. A connect timeout counts as unreachable. Thread-safe.
class HttpClient {
 public:
  // When `outages` changes, the calls under way time out. It must outlive the client.
  HttpClient(Peer peer, std::chrono::milliseconds connect_timeout, const std::atomic<std::uint64_t>* outages = nullptr)
      : peer_(std::move(peer)), connect_timeout_(connect_timeout), outages_(outages) {}

  // `path` starts with a slash and may hold a query.
  HttpReply get(std::string_view path, const CallOptions& options) const { return request("GET", path, {}, options); }
  HttpReply post(std::string_view path, std::string_view json, const CallOptions& options,
                 const OnBytes& on_bytes = {}) const {
    return request("POST", path, json, options, on_bytes);
  }
  HttpReply request(std::string_view method, std::string_view path, std::string_view json, const CallOptions& options,
                    const OnBytes& on_bytes = {}) const;

 private:
  Peer peer_;
  std::chrono::milliseconds connect_timeout_;
  const std::atomic<std::uint64_t>* outages_;
};

// The worker answered a control call, but not as asked.
inline Error declined(const std::string& message, int status = 502) {
  return {Fault::declined, status, "worker_error", message};
}

// The body of a 200 reply. Otherwise it is declined, with the status but without the text, which may quote a prompt.
std::string body_of(HttpReply reply, std::string_view path);

// Runs `step`, and returns the error if the worker declines a call. Any other is thrown on.
template <typename Step>
std::optional<Error> if_declined(Step step) {
  try {
    step();
    return std::nullopt;
  } catch (const Error& error) {
    if (error.fault() != Fault::declined) throw;
    return error;
  }
}

}  // namespace warmline::workers
