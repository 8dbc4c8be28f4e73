#pragma once

#include <list>

#include "proxy/admin/admin.hpp"
#include "proxy/api/api.hpp"
#include "proxy/hosts/changes.hpp"
#include "proxy/hosts/remote_tier.hpp"
#include "proxy/http/server.hpp"
#include "proxy/reload.hpp"

namespace warmline::proxy {

// Makes the parts of a serving process and hands each what it uses. Nothing else knows them all.
class Application {
 public:
  // Opens the store. Models start with the first tick. Throws std::runtime_error.
  Application(config::Config first, std::function<config::Config()> read_config, bool has_config_file);

  Application(const Application&) = delete;
  Application& operator=(const Application&) = delete;
  ~Application();

  void every(Seconds interval, std::function<void()> work) { chores_.emplace_back(interval, std::move(work)); }
  // Starts the recurring work that is due. Returns how soon it should be called again. For one thread.
  std::chrono::milliseconds tick();
  // Reads the certificate and the config again. Throws as Reloader does.
  config::Reload reload();

  // Saves what is worth it, and lets the next start trust the stored frontiers. The server must have stopped.
  void leave();

  const config::Config config;  // as it was at the start
  Settings settings{config};
  Activity activity;

 private:
  // Null without snapshots.remote.
  [[nodiscard]] std::unique_ptr<RemoteTier> open_remote_tier();

  Metrics metrics_;
  router::Database database_;
  const std::unique_ptr<SpanExporter> spans_ =
      config.tracing ? std::make_unique<SpanExporter>(*config.tracing, metrics_) : nullptr;
  RequestLog requests_{metrics_, database_, spans_.get()};
  const Hasher hasher_{database_.secret()};
  Recognizer recognizer_{hasher_, 128 * config::mib};
  const Cluster cluster_{config.cluster, hasher_, database_};
  router::Index index_;
  router::ResponseIndex response_index_{database_, config.index.max_responses_size.value_or(config.index.max_size),
                                        config.index.ttl};
  router::ViewStore views_{database_};
  router::FleetStore fleet_store_{database_, hasher_};
  router::Catalog catalog_{config.snapshots.ttl};
  workers::SnapshotManager snapshots_{config, hasher_, database_, catalog_, metrics_, pool_};
  workers::TextCache texts_;
  Pool pool_;  // the destructor ends its jobs before any part goes
  workers::Identities identities_{fleet_store_, hasher_, pool_};
  const workers::Services services_;
  Tenants tenants_{config.tenants};

 public:
  Fleet fleet{services_,
              catalog_,
              {std::bind_front(&Changes::hand_over, &changes_), std::bind_front(&Changes::welcome, &changes_),
               std::bind_front(&Changes::recover, &changes_), std::bind_front(&Changes::redo_snapshots, &changes_)}};

 private:
  Deletions deletions_{cluster_, database_, config.index.ttl};
  const ResponseStore responses_{settings, hasher_, database_, response_index_, cluster_, deletions_, metrics_};
  const RequestParser parser_{settings, hasher_, recognizer_, index_, fleet, responses_};
  const Homes homes_{settings, cluster_, index_, metrics_};
  Mover mover_{homes_, pool_};
  RecentConversations recent_{database_};
  const Copier copier_{parser_, hasher_, index_};
  const Prefiller prefiller_{copier_, homes_, recent_, pool_};
  const Changes changes_{settings, mover_, prefiller_, copier_, recent_, catalog_, pool_};
  const std::unique_ptr<RemoteTier> remote_ = open_remote_tier();
  const CacheRoutes cache_;
  Orders orders_{cluster_, fleet, database_, config.index.ttl,
                 [this](const router::Selection& selection) { static_cast<void>(cache_.purge(selection)); }};
  const Pager pager_{parser_, views_, metrics_};
  const Pipeline pipeline_{settings,   hasher_, fleet,   parser_,   responses_, homes_,   mover_,       pager_,
                           snapshots_, pool_,   recent_, requests_, metrics_,   activity, remote_.get()};
  std::list<PeriodicJob> chores_;

 public:
  HandoverRoutes handover{{settings, hasher_, fleet, copier_, recent_, prefiller_, catalog_, snapshots_, texts_,
                           activity, [this](const router::Selection& selection) { return cache_.purge(selection); },
                           remote_.get()}};
  Reloader reloader;
  Api api{settings, tenants_, fleet, pipeline_, {settings, cluster_, fleet, activity}, handover};
  Admin admin;
  http::Server server{settings};
};

}  // namespace warmline::proxy
