#include "proxy/application.hpp"

#include "base/clock.hpp"
#include "base/private_dir.hpp"
#include "proxy/certificates.hpp"
#include "proxy/migration.hpp"

namespace warmline::proxy {
namespace {

constexpr const char* clean_stop_key = "clean";

std::filesystem::path index_dir(const config::Config& config) {
  create_private_dir(config.data_dir);
  return config.data_dir / "index";
}

router::Database& migrated(router::Database& database, const config::Config& config) {
  migrate_index(database, config);
  return database;
}

bool take_clean_stop(router::Database& database) {
  const bool clean = database.get(clean_stop_key).has_value();
  database.erase(clean_stop_key);
  database.flush();
  return clean;
}

}  // namespace

Application::Application(config::Config first, std::function<config::Config()> read_config, bool has_config_file)
    : config(std::move(first)),
      database_(index_dir(config)),
      index_(migrated(database_, config), config.index.max_size, config.index.ttl),
      services_{settings,    hasher_, metrics_, fleet_store_,           snapshots_,
                identities_, texts_,  pool_,    cluster_.for_engines(), take_clean_stop(database_)},
      cache_{fleet,
             catalog_,
             fleet_store_,
             snapshots_,
             database_,
             index_,
             response_index_,
             views_,
             cluster_,
             pool_,
             config,
             [this](const router::Selection& selection) {
               handover.end_uploads(&selection);
               recent_.purge(selection);
               requests_.purge_excerpts(selection);
               for (const SharedModel& model : fleet.all_models()) Prefiller::purge(*model, selection);
             },
             [this] {
               recognizer_.clear();
               texts_.clear();
             },
             remote_.get()},
      reloader(std::move(read_config), settings, tenants_, fleet, metrics_),
      admin(settings,
            {.fleet = fleet,
             .requests = requests_,
             .scraper = {settings, metrics_, requests_, fleet, snapshots_, database_, response_index_, cluster_,
                         remote_.get()},
             .status = {settings, fleet, snapshots_, database_, response_index_, requests_, activity, has_config_file},
             .cache = cache_,
             .models = {config, fleet},
             .orders = orders_,
             .reload = [this] { return reload(); }},
            api, activity, pool_) {
  using namespace std::chrono_literals;
  if (snapshots_.store() != nullptr) migrate_snapshots(*snapshots_.store(), database_, hasher_);
  const auto stopping = [this] { return pool_.is_stopping(); };
  every(50ms, [this] { requests_.flush(); });
  every(1s, [this] {
    requests_.savings.store();
    const config::Excerpts& excerpts = settings->excerpts;
    const config::Duration kept = excerpts.enabled ? std::min(excerpts.ttl, config.index.ttl) : config::Duration();
    requests_.erase_excerpts({.used_before = unix_now() - kept});
  });
  if (spans_) every(1s, [this, stopping] { spans_->send(stopping); });
  if (cluster_.responses) {
    every(1s, [this] { cluster_.offer_secret(); });
    every(Orders::interval, [this] { orders_.follow(); });
    every(Orders::interval, [this] { orders_.report(); });
    every(Deletions::interval, [this] { responses_.follow_deletions(); });
  }
  every(250ms, [this] { index_.trim(unix_now()); });
  every(5s, [this] {
    handover.end_uploads();
    views_.expire(unix_now());
  });
  if (snapshots_.store() != nullptr) every(5s, [this] { snapshots_.store()->trim(); });
  if (remote_) {
    every(500ms, [this] { remote_->uploader.step(); });
    every(500ms, [this, stopping] { remote_->tier.tend(stopping); });
  }
  every(std::min<config::Duration>(1h, config.index.ttl), [this] {
    response_index_.expire(unix_now());
    deletions_.expire(unix_now());
    database_.compact_daily(router::Database::main_family, unix_now());
  });
}

std::unique_ptr<RemoteTier> Application::open_remote_tier() {
  if (config.snapshots.remote.empty()) return nullptr;
  return std::make_unique<RemoteTier>(
      config, RemoteParts{config.snapshots, cluster_, fleet, copier_, recent_, prefiller_, catalog_, snapshots_, texts_,
                          database_, metrics_, pool_});
}

Application::~Application() {
  server.stop();
  for (const SharedModel& model : fleet.all_models()) model->halt();
  pool_.wind_down();
}

std::chrono::milliseconds Application::tick() {
  reloader.tick();
  for (PeriodicJob& chore : chores_) chore.start_if_due(pool_);
  return fleet.tick();
}

config::Reload Application::reload() {
  if (!config.tls.key.empty()) renew_certificate(server, config.tls);
  return reloader.reload();
}

void Application::leave() {
  requests_.flush();  // the saves may be cut short
  database_.stop_compacting();
  fleet.leave();
  snapshots_.await_writes();
  const Seconds last_uploads = std::min<Seconds>(settings->timeouts.drain, std::chrono::minutes(1));
  if (remote_) remote_->uploader.flush([end = steady_now() + last_uploads] { return steady_now() > end; });
  recent_.save();
  requests_.flush();
  requests_.savings.store();
  constexpr double last_export_s = 2;
  if (spans_) spans_->send([watch = Stopwatch()] { return watch.seconds() > last_export_s; });
  database_.put(clean_stop_key, "");
}

}  // namespace warmline::proxy
