#pragma once

#include "proxy/models/fleet.hpp"
#include "proxy/replicas/cluster.hpp"
#include "router/store/response_index.hpp"
#include "router/store/view_store.hpp"

namespace warmline::proxy {

struct RemoteTier;

// Lists and erases what is stored of conversations, wherever it is. Calls block, and answer in JSON.
struct CacheRoutes {
  // By tenant and model.
  [[nodiscard]] std::string list(const router::Selection& selection) const;
  // Throws Error if something may be left in the store.
  [[nodiscard]] std::string purge(const router::Selection& selection) const;

  const Fleet& fleet;
  const router::Catalog& catalog;
  router::FleetStore& store;
  workers::SnapshotManager& snapshots;
  router::Database& database;
  router::Index& index;
  router::ResponseIndex& responses;
  router::ViewStore& views;
  const Cluster& cluster;
  const Pool& pool;
  const config::Config& config;
  std::function<void(const router::Selection&)> stop_moves;  // and prefills, which would bring something back
  std::function<void()> forget_texts;  // those in memory, which know no tenant and are rebuilt as turns need them
  RemoteTier* remote = nullptr;
};

}  // namespace warmline::proxy
