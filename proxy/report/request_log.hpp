#pragma once

#include <list>
#include <mutex>
#include <vector>

#include "proxy/report/running_turns.hpp"
#include "proxy/report/savings.hpp"
#include "proxy/report/span_exporter.hpp"
#include "router/store/index.hpp"

namespace warmline::proxy {

// Where every request ends: in the metrics, the request log on standard output, the spans, and the list of recent
// turns. A probe ends only in the log. Reports are booked in batches, so an I/O thread never waits for the log.
// Thread-safe.
class RequestLog {
 public:
  // `exporter` is null without tracing.
  RequestLog(Metrics& metrics, router::Database& database, SpanExporter* exporter)
      : savings(database), metrics_(metrics), exporter_(exporter) {}

  void add(TurnReport&& report);
  // Books the added reports in the metrics and the recent turns.
  void book();
  // Books the added reports, and writes their log lines. A terminal also gets the progress of a long prefill.
  void flush();
  // The newest first.
  [[nodiscard]] std::vector<TurnReport> recent(std::size_t count);
  // By warmline's id, or else the latest with that id of the client's.
  [[nodiscard]] std::optional<TurnReport> find(std::string_view id);
  // The latest that reached a worker, or was meant to.
  [[nodiscard]] std::optional<TurnReport> last_turn();
  void erase_excerpts(const router::Selection& selection);
  // Erases the selected excerpts, and also those of all requests that are under way.
  void purge_excerpts(const router::Selection& selection);

  Savings savings;
  RunningTurns running;

 private:
  Metrics& metrics_;
  SpanExporter* exporter_;
  std::mutex added_mutex_;
  std::list<TurnReport> added_;  // a report is large, so its node is passed on
  std::mutex booked_mutex_;
  std::list<TurnReport> recent_;
  std::string unwritten_;
  Seconds last_purge_{};
};

}  // namespace warmline::proxy
