#pragma once

#include "proxy/admin/admin.hpp"
#include "proxy/api/api.hpp"
#include "proxy/handover/change_watch.hpp"
#include "proxy/http/server.hpp"
#include "proxy/models/monitor.hpp"
#include "proxy/reload.hpp"

namespace warmline::proxy {

// Makes the parts of a serving process and hands each what it uses. Nothing else knows them all.
class Application {
 public:
  // Opens the store and starts the models that do not load on demand. Throws std::runtime_error.
  Application(config::Config first, std::function<config::Config()> read_config);

  // Reads the certificate and the config again. Throws as Reloader does.
  config::Reload reload();

  // Saves what is worth it, and lets the next start trust the stored frontiers. The server must have stopped.
  void leave();

  const config::Config config;  // as it was at the start
  Settings settings{config};
  Activity activity;

 private:
  Metrics metrics_;
  router::Database database_;
  const std::unique_ptr<SpanExporter> spans_ =
      config.tracing ? std::make_unique<SpanExporter>(*config.tracing, metrics_) : nullptr;
  RequestLog requests_{metrics_, database_, spans_.get()};
  const Hasher hasher_{database_.secret()};
  Recognizer recognizer_{hasher_, 128 * config::mib};
  const Cluster cluster_{config.cluster, hasher_, database_};
  router::Index index_{database_, config.index.max_size, config.index.ttl};
  router::ViewStore views_{database_};
  router::FleetStore fleet_store_{database_, hasher_};
  router::Scheduler scheduler_;
  workers::SnapshotManager snapshots_{config, hasher_, fleet_store_, scheduler_, metrics_};
  workers::TextCache texts_;
  Pool pool_;  // the monitor ends its jobs before any part goes
  workers::Identities identities_{fleet_store_, hasher_, pool_};
  const workers::Services services_;
  const Health health_{services_};
  Tenants tenants_{config.tenants};
  RetryPolicy retries_;

 public:
  Fleet fleet{settings, hasher_, scheduler_};

 private:
  Loader loader_{settings, {fleet, health_, scheduler_, pool_}, metrics_};
  Deletions deletions_{cluster_, database_, config.index.ttl};
  const ResponseStore responses_{settings, hasher_, database_, index_, fleet, cluster_, deletions_, metrics_};
  const Parser parser_{settings, hasher_, recognizer_, index_, fleet, responses_};
  const Placer placer_{settings, cluster_, index_, scheduler_, metrics_};
  Mover mover_{placer_, pool_};
  RecentConversations recent_{database_};
  const Copier copier_{parser_};
  IdlePrefiller prefiller_{copier_, placer_, scheduler_, recent_, pool_};
  ChangeWatch changes_{fleet, mover_, prefiller_, copier_, recent_, scheduler_, pool_};
  const CacheRoutes cache_;
  const Pager pager_{parser_, views_, scheduler_, metrics_};
  const Pipeline pipeline_{parser_,  loader_, placer_, mover_,  pager_,    scheduler_,
                           retries_, health_, pool_,   recent_, requests_, activity};

 public:
  HandoverRoutes handover{{copier_, recent_, prefiller_, scheduler_, snapshots_, texts_, activity,
                           [this](const router::Selection& selection) { return cache_.purge(selection); }}};
  Reloader reloader;
  Api api{settings, tenants_, fleet, pipeline_, {settings, cluster_, fleet, scheduler_, activity}, handover};
  Admin admin;
  http::Server server{settings};
  Monitor monitor{settings, fleet, health_, pool_, metrics_};
};

}  // namespace warmline::proxy
