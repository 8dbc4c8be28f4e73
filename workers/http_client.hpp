#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.hpp"

namespace warmline::workers {

struct HttpReply {
  int status = 0;
  std::string body;
};

struct CallOptions {
  std::chrono::milliseconds timeout{30'000};  // for the whole call
  std::function<bool()> cancelled;            // optional; polled at least every 50 ms, and true closes the connection
  std::vector<std::string> headers;           // each as "Name: value"
  // A worker may act on a call whose connection has closed, and even after the next call. With this, one that was sent
  // is cancelled only once its reply has begun, or after a wait in which the worker has surely queued it.
  bool keeps_order = false;
};

// Blocking control calls to one worker, over pooled connections. Thread-safe.
// Any HTTP status is a reply; everything else throws Error. A connect timeout counts as unreachable.
class HttpClient {
 public:
  // An HTTPS worker is verified against `ca_file`, or against the system's roots if that is empty. When `stalls`
  // changes, the calls under way time out; it must outlive the client.
  HttpClient(std::string base_url, std::string api_key, std::chrono::milliseconds connect_timeout,
             std::string ca_file = {}, const std::atomic<std::uint64_t>* stalls = nullptr);
  HttpClient(HttpClient&&) noexcept;
  HttpClient& operator=(HttpClient&&) noexcept;
  ~HttpClient();

  // `path` starts with a slash and may hold a query.
  HttpReply get(std::string_view path, const CallOptions& options) const;
  HttpReply post(std::string_view path, std::string_view json, const CallOptions& options) const;
  HttpReply request(std::string_view method, std::string_view path, std::string_view json,
                    const CallOptions& options) const;

 private:
  class Pool;

  std::string base_url_;
  std::string api_key_;
  std::string ca_file_;
  std::chrono::milliseconds connect_timeout_;
  const std::atomic<std::uint64_t>* stalls_;
  std::unique_ptr<Pool> pool_;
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
