#pragma once

#include "base/clock.hpp"
#include "proxy/models/fleet.hpp"
#include "proxy/report/activity.hpp"
#include "proxy/report/request_log.hpp"
#include "router/store/response_index.hpp"

namespace warmline::proxy {

// What the status page and the CLI show, as JSON.
struct StatusReport {
  [[nodiscard]] std::string json() const;
  // Of the workers that share a server, one that is still draining, or else the first.
  [[nodiscard]] std::string server_json(const std::vector<SharedWorker>& members) const;
  [[nodiscard]] std::string workers_json() const;
  [[nodiscard]] std::string worker_json(const Worker& member) const;

  const Settings& settings;
  Fleet& fleet;
  workers::SnapshotManager& snapshots;
  const router::Database& database;
  const router::ResponseIndex& responses;
  RequestLog& requests;
  const Activity& activity;
  bool has_config_file = false;
  Stopwatch uptime;
};

}  // namespace warmline::proxy
