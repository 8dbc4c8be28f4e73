#pragma once

#include <deque>
#include <mutex>
#include <vector>

#include "proxy/report/turn_report.hpp"
#include "telemetry/metrics.hpp"

namespace warmline::proxy {

// Where every request ends: in the metrics, the request log on standard output, and the list of recent turns. Reports
// are booked in batches, so an I/O thread never waits for the log. Thread-safe.
class RequestLog {
 public:
  explicit RequestLog(Metrics& metrics) : metrics_(metrics) {}

  void add(TurnReport report);
  // Books the added reports in the metrics and the recent turns.
  void book();
  // Also writes their log lines, which may block.
  void flush();
  // The newest first.
  [[nodiscard]] std::vector<TurnReport> recent(std::size_t count);
  [[nodiscard]] std::optional<TurnReport> find(std::string_view id);

 private:
  Metrics& metrics_;
  std::mutex added_mutex_;
  std::vector<TurnReport> added_;
  std::mutex booked_mutex_;
  std::deque<TurnReport> recent_;
  std::string unwritten_;
};

}  // namespace warmline::proxy
