#include "proxy/replicas/cluster.hpp"

#include "base/http/tls.hpp"
#include "base/random_hex.hpp"
#include "telemetry/log.hpp"

namespace warmline::proxy {
namespace {

router::Valkey::Transport tls_transport(const http::TlsContext& trust, int socket, const std::string& host) {
  const auto tls = std::make_shared<http::BlockingTls>(trust, socket, host);
  return {[=](std::span<char> space) { return tls->read(space); },
          [=](std::string_view bytes) { return tls->write(bytes); }};
}

std::unique_ptr<router::Valkey> connect(const config::Cluster& settings, config::Duration timeout, const char* use) {
  if (!settings.valkey) return nullptr;
  const config::Valkey& server = *settings.valkey;
  const auto notify = [use, name = config::Url{server.address}.authority()](const std::string& trouble) {
    trouble.empty() ? log::info("{} are shared again through Valkey at {}", use, name)
                    : log::warn("{} are not shared through Valkey at {}: {}", use, name, trouble);
  };
  router::Valkey::Options options{
      server.address.host, server.address.port, server.user, server.password, server.database, timeout, notify};
  if (server.tls) {
    options.secure = [trust = http::TlsContext::for_workers(settings.ca_file), host = server.address.host](int socket) {
      return tls_transport(*trust, socket, host);
    };
  }
  return std::make_unique<router::Valkey>(std::move(options));
}

constexpr const char* shared_secret_key = "warmline:secret";

// The first replica's random secret holds for all. Each remembers it, for a start at which Valkey is away or empty.
std::string agree_on_secret(router::Valkey& valkey, router::Database& database) {
  constexpr const char* remembered_key = "drawn-secret";
  constexpr std::size_t secret_bytes = 32;
  std::string secret = database.get(remembered_key).value_or(random_hex(secret_bytes));
  valkey.send({"SET", shared_secret_key, secret, "NX"});
  const router::Valkey::Reply agreed = valkey.call({"GET", shared_secret_key});
  if (agreed && agreed->size() == 1 && !agreed->front().empty()) {
    secret = agreed->front();
  } else {
    log::warn(
        "without cluster.secret or an answer from Valkey, this replica may miss what other replicas have cached on "
        "shared workers, until it restarts");
  }
  database.put(remembered_key, secret);
  return secret;
}

}  // namespace

Cluster::Cluster(const config::Cluster& settings, const Hasher& own, router::Database& database)
    : placements(connect(settings, settings.timeout, "the workers of conversations")),
      responses(connect(settings, settings.response_timeout, "stored responses")),
      drawn_secret(responses && settings.secret.empty() ? agree_on_secret(*responses, database) : ""),
      has_replicas(settings.valkey || !settings.secret.empty()),
      hasher("warmline cluster " + settings.secret),
      salter(has_replicas ? Hasher("warmline cluster " + settings.secret + drawn_secret) : own),
      owner(salter("owner")),
      id(own("replica").hex()),
      process(random_hex(12)) {}

void Cluster::offer_secret() const {
  if (!drawn_secret.empty() && responses->responsive()) responses->send({"SET", shared_secret_key, drawn_secret, "NX"});
}

std::string key_prefix(std::string_view kind, std::string_view tenant) {
  return fmt::format("warmline:{}:{}:", kind, tenant);
}

}  // namespace warmline::proxy
