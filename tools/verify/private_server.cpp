#include "tools/verify/private_server.hpp"

#include <sstream>

#include <fmt/format.h>
#include <re2/re2.h>

#include "base/clock.hpp"
#include "base/random_hex.hpp"
#include "base/readable.hpp"
#include "config/load.hpp"
#include "config/percent.hpp"
#include "proxy/signals.hpp"

namespace warmline::verify {
namespace {

constexpr auto poll_interval = std::chrono::milliseconds(20);
constexpr auto call_timeout = std::chrono::hours(1);  // the server's own timeouts come first
constexpr double longest_change_s = 900;
constexpr auto stop_timeout = std::chrono::seconds(100);  // an engine under launch.command gets 90 s
constexpr std::string_view purge_path = "/api/cache/purge";
constexpr std::string_view purge_all = R"({"all":true})";

// Of the samples whose name and labels begin so.
double sum_of(std::string_view metrics, const std::string& start) {
  const RE2 sample("(?m)^warmline_" + RE2::QuoteMeta(start) + R"(\S* (\S+)$)");
  re2::StringPiece rest(metrics);
  double sum = 0;
  for (double value = 0; RE2::FindAndConsume(&rest, sample, &value);) sum += value;
  return sum;
}

std::string account_of(int status, const std::string& body, std::string_view path) {
  return fmt::format("{} got HTTP {}: {}", path, status,
                     printable(json::Outline::lenient(body)["error"]["message"].text()));
}

bool is_stop_asked() { return proxy::wait_for_signal({}) == proxy::Signal::stop; }

}  // namespace

Refused::Refused(int its_status, const std::string& body, std::string_view path)
    : std::runtime_error(account_of(its_status, body, path)),
      status(its_status),
      summary(fmt::format("{} got HTTP {}", path.starts_with("/api/") ? "the admin API" : path, its_status)) {}

PrivateServer::PrivateServer(workers::Command command, Privacy privacy)
    : command_(std::move(command)), privacy_(std::move(privacy)) {}

PrivateServer::~PrivateServer() {
  if (!process_) return;
  const Stopwatch watch;
  bool is_hurried = false;
  const auto is_over = [&] {
    is_hurried = is_hurried || is_stop_asked();
    return read_log() || is_hurried || Seconds(watch.seconds()) > stop_timeout;
  };
  try {
    // Otherwise the server would save the conversations as it stops.
    if (has_slots() && admin_) admin_->post(purge_path, purge_all, {stop_timeout, is_over});
    process_->terminate();
    while (!is_over()) read_log(poll_interval);
  } catch (const std::exception&) {
    return;  // the process is killed instead
  }
}

// Returns whether the server has ended.
bool PrivateServer::read_log(std::chrono::milliseconds wait) {
  const bool has_ended = process_->ending().has_value();
  for (std::string more = process_->read(wait); !more.empty(); more = process_->read({})) log_ += more;
  return has_ended;
}

void PrivateServer::require_running(std::chrono::milliseconds wait) {
  const bool has_ended = read_log(wait);
  is_interrupted_ = is_interrupted_ || is_stop_asked();
  if (is_interrupted_) throw std::runtime_error("interrupted");
  if (has_ended) throw std::runtime_error("the server " + process_->ending().value_or(""));
}

void PrivateServer::await(const std::function<bool()>& condition) {
  for (const Stopwatch watch; !condition(); require_running(poll_interval)) {
    if (watch.seconds() > longest_change_s) throw std::runtime_error("the server is stuck");
  }
}

std::string PrivateServer::call(const workers::HttpClient& client, std::string_view path, std::string_view body,
                                http::Fields headers) {
  workers::CallOptions options{call_timeout, [this] {
                                 is_interrupted_ = is_interrupted_ || is_stop_asked();
                                 return read_log() || is_interrupted_;
                               }};
  options.headers = std::move(headers);
  workers::HttpReply reply;
  try {
    reply = body.empty() ? client.get(path, options) : client.post(path, body, options);
  } catch (const Error&) {
    require_running(std::chrono::seconds(1));  // which may name the cause
    throw;
  }
  if (reply.status / 100 != 2) throw Refused(reply.status, reply.body, path.substr(0, path.find('?')));
  return std::move(reply.body);
}

std::string PrivateServer::get(std::string_view path) { return call(api_.value(), path, {}); }
std::string PrivateServer::admin_get(std::string_view path) { return call(admin_.value(), path, {}); }

std::string PrivateServer::post(std::string_view path, std::string_view body) {
  request_id_ = random_hex(8);
  http::Fields headers;
  headers.add("X-Request-Id", request_id_);
  return call(api_.value(), path, body, std::move(headers));
}

// A request is logged a moment after its client has the answer.
std::string PrivateServer::last_entry() {
  std::string entry;
  await([&] {
    const json::Document log(admin_get("/api/turns?limit=4"));
    for (const json::Value turn : log["turns"]) {
      if (turn["client_request_id"].escaped() == request_id_) entry = turn.raw();
    }
    return !entry.empty();
  });
  return entry;
}

std::vector<Worker> PrivateServer::start() {
  const std::size_t earlier = log_.size();
  admin_.reset();
  process_ = std::make_unique<workers::ChildProcess>(command_);
  std::string api;
  std::string admin;
  await([&] {
    return RE2::PartialMatch(log_.substr(earlier), R"(listening on (http://[\d.:]+), admin on (http://[\d.:]+)[^\d])",
                             &api, &admin);
  });
  constexpr auto connect_timeout = std::chrono::seconds(10);
  api_.emplace(workers::Peer(config::parse_url(api), privacy_.api_key), connect_timeout);
  admin_.emplace(workers::Peer(config::parse_url(admin), privacy_.admin_token), connect_timeout);
  await_workers();
  return workers_;
}

void PrivateServer::restart() {
  process_->terminate();
  while (!read_log(poll_interval)) continue;
  if (process_->exit_status() != 0) require_running();
  start();
}

// A download takes as long as it takes, and the server ends if its model fails to load.
void PrivateServer::await_workers() {
  for (;; require_running(poll_interval)) {
    const json::Document status(admin_get("/api/workers"));
    std::vector<Worker> up;
    for (const json::Value worker : status["workers"]) {
      const bool is_launched = worker["launched"].is_true();
      if (worker["state"].escaped() == "down" && !is_launched)
        throw std::runtime_error(printable(worker["name"].text() + " is down: " + worker["cause"].text()));
      if (worker["state"].escaped() == "asleep")
        throw std::runtime_error(printable(worker["name"].text() + " is asleep: have it load the model first"));
      if (worker["state"].escaped() != "up") continue;
      up.push_back({worker["name"].text(), worker["engine"].text(), worker["slots"].size(),
                    worker["context"].count().value_or(0), worker["snapshots"].is_true(), is_launched});
      // A host would store the conversations with the user's, and pass a purge on to them.
      if (up.back().engine == "warmline")
        throw config::ConfigError("this worker is another warmline: run verify there, before its engines");
    }
    if (up.empty() || up.size() < status["workers"].size()) continue;
    workers_ = std::move(up);
    return;
  }
}

void PrivateServer::await_rest() {
  await([this] {
    const json::Document status(admin_get("/api/workers"));
    for (const json::Value worker : status["workers"]) {
      if (worker["requests"].count() > 0U) return false;
      for (const json::Value slot : worker["slots"]) {
        if (slot["state"].escaped() == "serving" || slot["state"].escaped() == "tending") return false;
      }
    }
    return sum_of(admin_get("/metrics"), "snapshot_staged_bytes") == 0;
  });
}

void PrivateServer::change(const Worker& worker, std::string_view action, std::string_view state) {
  const std::string path = "/api/workers/" + config::percent_encoded(worker.name);
  call(admin_.value(), fmt::format("{}/{}", path, action), "{}");
  await([&] { return json::Document(admin_get(path))["state"].escaped() == state; });
  await_rest();
}

void PrivateServer::drain(const Worker& worker) { change(worker, "drain", "drained"); }
void PrivateServer::resume(const Worker& worker) { change(worker, "resume", "up"); }

void PrivateServer::forget() {
  await_rest();
  if (has_slots()) call(admin_.value(), purge_path, purge_all);
}

Transfers PrivateServer::transfers(std::string_view operation) {
  const std::string metrics = admin_get("/metrics");
  const auto sum = [&](const char* name) {
    return sum_of(metrics, fmt::format("{}{{operation=\"{}\"", name, operation));
  };
  return {sum("snapshot_seconds_sum"), sum("snapshot_transferred_bytes_total")};
}

std::string PrivateServer::complaints() const {
  static const RE2 complaint(R"(^warmline: |^\S+ \[?(warn|error|critical))");
  std::string found;
  std::istringstream lines(log_);
  bool has_failed = false;  // the cause of that may take several lines
  for (std::string line; std::getline(lines, line);) {
    has_failed = has_failed || line.starts_with("warmline: ");
    if (has_failed || RE2::PartialMatch(line, complaint)) found += printable(line) + "\n";
  }
  return found;
}

}  // namespace warmline::verify
