#pragma once

#include "proxy/models/fleet.hpp"
#include "proxy/replicas/cluster.hpp"
#include "proxy/report/request_log.hpp"
#include "router/store/response_index.hpp"

namespace warmline::proxy {

struct RemoteTier;

struct Scraper {
  // Every metric, with the gauges as they stand now.
  [[nodiscard]] std::string exposition() const;

  const Settings& settings;
  Metrics& metrics;
  RequestLog& requests;
  const Fleet& fleet;
  workers::SnapshotManager& snapshots;
  const router::Database& database;
  const router::ResponseIndex& responses;
  const Cluster& cluster;
  const RemoteTier* remote = nullptr;
};

// "empty", "warm", "serving" or "tending".
std::string_view slot_state(const router::Slot& slot);

}  // namespace warmline::proxy
