#include "proxy/application.hpp"

#include "base/clock.hpp"
#include "base/private_dir.hpp"
#include "proxy/certificates.hpp"

namespace warmline::proxy {
namespace {

constexpr const char* clean_stop_key = "clean";

std::filesystem::path index_dir(const config::Config& config) {
  create_private_dir(config.data_dir);
  return config.data_dir / "index";
}

bool take_clean_stop(router::Database& database) {
  const bool clean = database.get(clean_stop_key).has_value();
  database.erase(clean_stop_key);
  database.flush();
  return clean;
}

router::SavePolicy save_policy(const config::Snapshots& snapshots) {
  return {snapshots.min_tokens, snapshots.mark_gap, snapshots.save_growth, snapshots.save_idle};
}

}  // namespace

Application::Application(config::Config first, std::function<config::Config()> read_config)
    : config(std::move(first)),
      database_(index_dir(config)),
      scheduler_(save_policy(config.snapshots), {config.snapshots.max_size, config.snapshots.ttl}, fleet_store_),
      services_{settings,
                hasher_,
                metrics_,
                scheduler_,
                fleet_store_,
                snapshots_,
                identities_,
                texts_,
                pool_,
                cluster_.for_engines(),
                take_clean_stop(database_)},
      cache_{fleet,
             scheduler_,
             snapshots_,
             database_,
             index_,
             views_,
             cluster_,
             pool_,
             mover_,
             config,
             [this](const router::Selection& selection) {
               handover.end_uploads(&selection);
               recent_.purge(selection);
               requests_.purge_excerpts(selection);
               prefiller_.purge(selection);
             },
             [this] {
               recognizer_.clear();
               texts_.clear();
             }},
      reloader(std::move(read_config), settings, tenants_, fleet, loader_, metrics_),
      admin(config.admin_token,
            {.fleet = fleet,
             .requests = requests_,
             .scraper = {settings, metrics_, requests_, fleet, scheduler_, database_, cluster_},
             .status = {settings, fleet, scheduler_, database_, requests_, activity},
             .cache = cache_,
             .models = {config, fleet, loader_},
             .reload = [this] { return reload(); }},
            activity, pool_) {
  using namespace std::chrono_literals;
  const auto stopping = [this] { return pool_.is_stopping(); };
  loader_.tick();
  monitor.every(50ms, [this] { loader_.tick(); });
  monitor.every(25ms, [this] { changes_.tick(); });
  monitor.every(100ms, [this] { prefiller_.run(); });
  monitor.every(250ms, [this] { scheduler_.review_queue(); });
  monitor.every(50ms, [this] { requests_.flush(); });
  monitor.every(1s, [this] {
    requests_.savings.store();
    const config::Excerpts& excerpts = settings->excerpts;
    const config::Duration kept = excerpts.enabled ? std::min(excerpts.ttl, config.index.ttl) : config::Duration();
    requests_.erase_excerpts({.used_before = unix_now() - kept});
  });
  if (spans_) monitor.every(1s, [this, stopping] { spans_->send(stopping); });
  if (cluster_.responses) {
    monitor.every(1s, [this] { cluster_.offer_secret(); });
    monitor.every(Deletions::interval, [this] { responses_.follow_deletions(); });
  }
  monitor.every(5s, [this, stopping] {
    handover.end_uploads();
    snapshots_.trim();
    views_.expire(unix_now());
    index_.fit_budget(stopping);
  });
  monitor.every(std::min<config::Duration>(1h, config.index.ttl), [this, stopping] {
    index_.expire(unix_now(), stopping);
    deletions_.expire(unix_now());
  });
}

config::Reload Application::reload() {
  if (!config.tls.key.empty()) renew_certificate(server, config.tls);
  return reloader.reload();
}

void Application::leave() {
  database_.stop_compacting();
  loader_.halt();
  monitor.leave();
  recent_.save();
  requests_.flush();
  requests_.savings.store();
  constexpr double last_export_s = 2;
  if (spans_) spans_->send([watch = Stopwatch()] { return watch.seconds() > last_export_s; });
  database_.put(clean_stop_key, "");
}

}  // namespace warmline::proxy
