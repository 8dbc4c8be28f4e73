#include "workers/http_client.hpp"

#include <mutex>
#include <utility>
#include <vector>

#include <fmt/format.h>

#include "workers/curl_connection.hpp"

namespace warmline::workers {
namespace {

using Clock = std::chrono::steady_clock;
using curl::Connection;

constexpr std::size_t most_pooled = 16;
constexpr auto longest_idle = std::chrono::seconds(3);  // engines close idle connections at 5 s
constexpr auto longest_wait_for_order = std::chrono::seconds(5);

}  // namespace

class HttpClient::Pool {
 public:
  // Ages connections itself, since libcurl counts idle time in whole seconds.
  std::unique_ptr<Connection> take() {
    {
      const std::scoped_lock lock(mutex_);
      std::erase_if(idle_, [now = Clock::now()](const Idle& idle) { return now - idle.since > longest_idle; });
      if (!idle_.empty()) {
        auto connection = std::move(idle_.back().connection);
        idle_.pop_back();
        return connection;
      }
    }
    return std::make_unique<Connection>();
  }

  void give_back(std::unique_ptr<Connection> connection) {
    const std::scoped_lock lock(mutex_);
    if (idle_.size() < most_pooled) idle_.push_back({std::move(connection), Clock::now()});
  }

 private:
  struct Idle {
    std::unique_ptr<Connection> connection;
    Clock::time_point since;
  };

  std::mutex mutex_;
  std::vector<Idle> idle_;
};

HttpClient::HttpClient(std::string base_url, std::string api_key, std::chrono::milliseconds connect_timeout,
                       std::string ca_file, const std::atomic<std::uint64_t>* stalls)
    : base_url_(std::move(base_url)),
      api_key_(std::move(api_key)),
      ca_file_(std::move(ca_file)),
      connect_timeout_(connect_timeout),
      stalls_(stalls),
      pool_(std::make_unique<Pool>()) {}

HttpClient::HttpClient(HttpClient&&) noexcept = default;
HttpClient& HttpClient::operator=(HttpClient&&) noexcept = default;
HttpClient::~HttpClient() = default;

HttpReply HttpClient::get(std::string_view path, const CallOptions& options) const {
  return request("GET", path, {}, options);
}

HttpReply HttpClient::post(std::string_view path, std::string_view json, const CallOptions& options) const {
  return request("POST", path, json, options);
}

HttpReply HttpClient::request(std::string_view method, std::string_view path, std::string_view json,
                              const CallOptions& options) const {
  // The slash keeps any path from changing the host.
  const auto url = fmt::format("{}{}{}", base_url_, path.starts_with('/') ? "" : "/", path);
  const std::uint64_t stalls_before = stalls_ == nullptr ? 0 : stalls_->load();
  const auto hangs = [&] { return stalls_ != nullptr && *stalls_ != stalls_before; };
  HttpReply reply;
  const auto is_cancelled = [&] { return options.cancelled && options.cancelled(); };
  if (is_cancelled()) throw client_gone();
  const auto may_cancel = [&, sent = Clock::now()] {
    return !options.keeps_order || !reply.body.empty() || Clock::now() - sent > longest_wait_for_order;
  };
  const curl::Headers headers(api_key_, options.headers);
  auto connection = pool_->take();
  try {
    reply.status = connection->perform({.method = method,
                                        .url = url,
                                        .json = json,
                                        .headers = headers,
                                        .ca_file = ca_file_,
                                        .connect_timeout = connect_timeout_,
                                        .timeout = options.timeout,
                                        .cancelled = [&] { return hangs() || (may_cancel() && is_cancelled()); },
                                        .received = [&](std::string_view bytes) { reply.body += bytes; }});
  } catch (const Error&) {
    if (!hangs()) throw;
    throw worker_silent(fmt::format("{} {}: the engine hangs", method, url));
  }
  pool_->give_back(std::move(connection));
  return reply;
}

std::string body_of(HttpReply reply, std::string_view path) {
  if (reply.status == 200) return std::move(reply.body);
  const bool denied = reply.status == 401 || reply.status == 403;
  throw declined(fmt::format("{} answered {}{}", path, reply.status, denied ? ": check the worker's api_key" : ""),
                 reply.status);
}

}  // namespace warmline::workers
