#include "proxy/cluster/cluster.hpp"

#include "telemetry/log.hpp"
#include "workers/random_hex.hpp"

namespace warmline::proxy {
namespace {

std::unique_ptr<router::Valkey> connect(const config::Cluster& settings, config::Duration timeout, const char* use) {
  if (!settings.valkey) return nullptr;
  const config::Valkey& server = *settings.valkey;
  const auto notify = [use, name = config::Url{server.address}.authority()](const std::string& trouble) {
    trouble.empty() ? log::info("{} are shared again through Valkey at {}", use, name)
                    : log::warn("{} are not shared through Valkey at {}: {}", use, name, trouble);
  };
  return std::make_unique<router::Valkey>(router::Valkey::Options{server.address.host, server.address.port, server.user,
                                                                  server.password, server.database, timeout, notify});
}

}  // namespace

Cluster::Cluster(const config::Cluster& settings, const Hasher& own)
    : has_replicas(settings.valkey || !settings.secret.empty()),
      hasher("warmline cluster " + settings.secret),
      salter(has_replicas ? hasher : own),
      owner(salter("owner")),
      id(own("replica").hex()),
      process(workers::random_hex(12)),
      placements(connect(settings, settings.timeout, "placements")),
      responses(connect(settings, settings.response_timeout, "stored responses")) {}

std::uint64_t place_of(const Cluster& cluster, const workers::Engine& engine) {
  const std::string& lasting_name = engine.profile().lasting_name;
  return cluster.hasher(lasting_name.empty() ? engine.endpoint->name : lasting_name).low;
}

std::string key_prefix(std::string_view kind, std::string_view tenant) {
  return fmt::format("warmline:{}:{}:", kind, tenant);
}

}  // namespace warmline::proxy
