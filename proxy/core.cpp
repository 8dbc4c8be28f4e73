#include "proxy/core.hpp"

#include "workers/private_dir.hpp"

namespace warmline::proxy {
namespace {

constexpr const char* clean_stop_key = "clean";
constexpr std::size_t recognizer_bytes = 128 * config::mib;

std::filesystem::path index_dir(const config::Config& config) {
  workers::create_private_dir(config.data_dir);
  return config.data_dir / "index";
}

bool take_clean_stop(router::Database& database) {
  const bool clean = database.get(clean_stop_key).has_value();
  database.erase(clean_stop_key);
  database.flush();
  return clean;
}

router::Router make_router(const config::Config& config) {
  std::vector<router::ResumeRules> rules;
  for (const config::Model& model : config.models)
    rules.emplace_back(model.resume.page, model.resume.lookahead, model.resume.grid);
  const config::Snapshots& snapshots = config.snapshots;
  const router::SavePolicy policy{snapshots.min_tokens, snapshots.mark_gap, snapshots.save_growth, snapshots.save_idle};
  return {std::move(rules), policy, router::Catalog(snapshots.max_size, snapshots.ttl)};
}

}  // namespace

Core::Core(config::Config settings)
    : config(std::move(settings)),
      live(config),
      journal(metrics),
      database(index_dir(config)),
      stopped_cleanly(take_clean_stop(database)),
      hasher(database.secret()),
      recognizer(hasher, recognizer_bytes),
      cluster(config.cluster, hasher),
      index(database, config.index.max_size, config.index.ttl),
      views(database),
      fleet_store(database, hasher),
      dispatcher(make_router(config), fleet_store),
      vault(config, hasher, fleet_store, dispatcher, metrics),
      fleet(config, hasher, dispatcher) {}

void Core::record_clean_stop() { database.put(clean_stop_key, ""); }

}  // namespace warmline::proxy
