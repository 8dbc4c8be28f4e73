#pragma once

#include <deque>
#include <mutex>

#include "config/config.hpp"
#include "proxy/report/turn_report.hpp"
#include "workers/calls/http_client.hpp"

namespace warmline::proxy {

// Sends spans to a collector by OTLP/HTTP. No request waits for it: past a bound, the oldest spans are dropped.
class SpanExporter {
 public:
  SpanExporter(const config::Tracing& settings, Metrics& metrics);

  // Thread-safe.
  void add(const TurnReport& turn);
  // Sends what has gathered, unless it is pausing after a failure. It blocks, and is for one thread at a time.
  void send(const std::function<bool()>& cancelled);

 private:
  // False if the batch should be sent again later.
  bool post(const std::vector<std::string>& batch, const std::function<bool()>& cancelled);
  void trim();

  const std::string service_name_;
  http::Fields headers_;
  Metrics& metrics_;
  workers::HttpClient http_;
  std::mutex mutex_;
  std::deque<std::string> waiting_;  // the spans of one request each
  std::chrono::seconds pause_{};
  std::chrono::steady_clock::time_point paused_until_;
  bool is_failing_ = false;
};

}  // namespace warmline::proxy
