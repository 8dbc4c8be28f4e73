#pragma once

#include <atomic>

#include "config/config.hpp"
#include "proxy/cache/text_cache.hpp"
#include "proxy/cache/vault.hpp"
#include "proxy/cluster/cluster.hpp"
#include "proxy/fleet/fleet.hpp"
#include "proxy/live.hpp"
#include "proxy/pool.hpp"
#include "proxy/report/journal.hpp"
#include "proxy/turn/retry_policy.hpp"
#include "router/store/index.hpp"
#include "router/store/view_store.hpp"
#include "transcript/recognizer.hpp"

namespace warmline::proxy {

// All that the turns of one process share. Each part is thread-safe.
struct Core {
  // Opens the store and starts the launched engines. Throws std::runtime_error.
  explicit Core(config::Config settings);

  // Lets the next start trust the stored frontiers. Call it when no slot can change any more.
  void record_clean_stop();

  const config::Config config;  // as it was at the start
  Live<config::Config> live;    // as reloaded: read limits, timeouts, CORS and tenants here
  Metrics metrics;
  Journal journal;
  router::Database database;
  const bool stopped_cleanly;
  const Hasher hasher;
  Recognizer recognizer;
  const Cluster cluster;
  router::Index index;
  router::ViewStore views;
  router::FleetStore fleet_store;
  Dispatcher dispatcher;
  Vault vault;
  TextCache texts;
  RetryPolicy retries;
  Fleet fleet;

  std::atomic<std::size_t> open_turns = 0;
  std::atomic<bool> draining = false;  // new requests are refused
  std::atomic<bool> stopping = false;  // background work gives up
  Pool pool;                           // last, so that its jobs end first
};

}  // namespace warmline::proxy
