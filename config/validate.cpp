#include "config/validate.hpp"

#include <algorithm>
#include <limits>
#include <map>

#include <fmt/format.h>
#include <re2/re2.h>

#include "config/text.hpp"

namespace warmline::config {
namespace {

constexpr std::size_t most_threads = 1024;
constexpr std::size_t most_replicas = 256;
constexpr std::size_t most_json_depth = 1024;  // the parser recurses
constexpr std::size_t most_slots = 256;
constexpr std::size_t most_tokens = std::numeric_limits<std::int32_t>::max();  // engines count them in 32 bits

void require(bool holds, const std::string& path, std::string_view cause) {
  if (!holds) throw InvalidSetting(path, std::string(cause));
}

void require_range(std::size_t value, std::size_t least, std::size_t most, const std::string& path) {
  require(value >= least && value <= most, path, fmt::format("must be from {} to {}", least, most));
}

// Refuses a repeated value by naming its first place, never the value: it may be a secret.
class Unique {
 public:
  void add(const std::string& value, const std::string& path) {
    const auto [first, is_new] = paths_.emplace(value, path);
    require(is_new, path, "must be unique, but is the same as " + first->second);
  }

 private:
  std::map<std::string, std::string> paths_;
};

void check_api_key(std::string_view key, const std::string& path) {
  require(std::ranges::all_of(key, [](char c) { return c >= ' ' && c <= '~'; }), path,
          "must be printable ASCII, since it travels in an HTTP header");
}

void check_ca_file(const Url& url, const std::filesystem::path& file, const std::string& at) {
  require(file.empty() || url.https, at + ".ca_file", "has no effect unless the url starts with https://");
}

void check_tenants(const std::vector<Tenant>& tenants) {
  Unique names;
  Unique keys;
  for (std::size_t i = 0; i < tenants.size(); ++i) {
    const auto at = fmt::format("tenants[{}]", i);
    require(is_word(tenants[i].name, "_.-"), at + ".name", "needs a name of ASCII letters, digits, '_', '.' and '-'");
    require(!tenants[i].api_key.empty(), at + ".api_key", "is required and must not be empty");
    check_api_key(tenants[i].api_key, at + ".api_key");
    require(tenants[i].burst == 0 || tenants[i].requests_per_minute > 0, at + ".burst", "needs requests_per_minute");
    names.add(tenants[i].name, at + ".name");
    keys.add(tenants[i].api_key, at + ".api_key");
  }
}

void check_patterns(const std::vector<std::string>& patterns, const std::string& path) {
  for (std::size_t i = 0; i < patterns.size(); ++i) {
    const auto at = fmt::format("{}[{}]", path, i);
    const RE2 pattern(patterns[i], RE2::Quiet);
    require(!patterns[i].empty(), at, "must not be empty");
    require(pattern.ok(), at, "is not an RE2 pattern: " + pattern.error());
  }
}

void check_resume(const Resume& resume, const std::string& at) {
  require(resume.page > 0, at + ".page", "must not be zero");
  if (!resume.grid) return;
  require(*resume.grid > 0, at + ".grid", "must not be zero; leave it out for no grid");
  require(*resume.grid % resume.page == 0, at + ".grid", fmt::format("must be a multiple of page ({})", resume.page));
}

void check_paging(const Paging& paging, const std::string& at) {
  require_range(paging.min_tokens, 1, most_tokens, at + ".min_tokens");
  require_range(paging.taper_tokens, 1, most_tokens, at + ".taper_tokens");
  require(paging.keep < 1, at + ".keep", "must be less than 1; to keep everything, turn paging off");
  if (!paging.reranker) return;
  require(!paging.reranker->url.address.host.empty(), at + ".reranker.url", "is required");
  check_api_key(paging.reranker->api_key, at + ".reranker.api_key");
  check_ca_file(paging.reranker->url, paging.reranker->ca_file, at + ".reranker");
}

void check_launch(const Launch& launch, const std::string& at) {
  require(!launch.model.empty(), at + ".model", "is required: the GGUF file to serve");
  require_range(launch.replicas, 1, most_replicas, at + ".replicas");
  require_range(launch.slots, 1, most_slots, at + ".slots");
  require_range(launch.context, 1, most_tokens / launch.slots, at + ".context");
}

// Two entries for one engine would lease each of its slots twice.
void check_worker(Worker worker, const std::string& at, Unique& urls) {
  require(!worker.url.address.host.empty(), at + ".url", "is required");
  check_api_key(worker.api_key, at + ".api_key");
  check_ca_file(worker.url, worker.ca_file, at);
  if (worker.url.address.host == "localhost") worker.url.address.host = "127.0.0.1";
  urls.add(worker.url.authority() + worker.url.base_path, at + ".url");
}

void check_discovery(const Discovery& source, const std::string& at) {
  require(source.dns.address.host.empty() != source.file.empty(), at, "needs either dns or file");
  check_api_key(source.api_key, at + ".api_key");
  const std::optional<Address>& publisher = source.duties.kv_events.address;
  require(!publisher || publisher->is_wildcard(), at + ".kv_events",
          "cannot name one host for all the workers found; write auto, or the port alone as in tcp://*:5557");
  if (source.file.empty()) check_ca_file(source.dns, source.ca_file, at);
}

void check_models(const std::vector<Model>& models) {
  require(!models.empty(), "models", "at least one model is required");
  Unique names;
  Unique urls;
  for (std::size_t i = 0; i < models.size(); ++i) {
    const Model& model = models[i];
    const auto at = fmt::format("models[{}]", i);
    require(!model.name.empty(), at + ".name", "is required");
    require(std::ranges::none_of(model.name, [](unsigned char c) { return c < ' ' || c == 0x7f; }), at + ".name",
            "must not hold control characters");
    names.add(model.name, at + ".name");
    require(model.launch || !model.workers.empty() || !model.discovery.empty(), at,
            "needs launch or workers, or discovery to find them");
    check_patterns(model.drift.volatile_system, at + ".drift.volatile_system");
    check_patterns(model.drift.moving_reminders, at + ".drift.moving_reminders");
    check_resume(model.resume, at + ".resume");
    check_paging(model.paging, at + ".paging");
    if (model.launch) check_launch(*model.launch, at + ".launch");
    for (std::size_t w = 0; w < model.workers.size(); ++w) {
      check_worker(model.workers[w], fmt::format("{}.workers[{}]", at, w), urls);
    }
    for (std::size_t d = 0; d < model.discovery.size(); ++d) {
      check_discovery(model.discovery[d], fmt::format("{}.discovery[{}]", at, d));
    }
  }
}

}  // namespace

void finish(Config& config) {
  require(!config.data_dir.empty(), "data_dir", "must not be empty");
  if (config.snapshots.dir.empty()) config.snapshots.dir = config.data_dir / "kv";

  require(config.listen.port == 0 || config.listen != config.admin_listen, "admin_listen", "must differ from listen");
  require(config.admin_listen.is_loopback() || !config.admin_token.empty(), "admin_listen",
          "is not a loopback address, so admin_token must be set: the admin API can add workers and erase the cache");
  check_api_key(config.admin_token, "admin_token");
  require(config.tls.certificate.empty() == config.tls.key.empty(), "tls", "needs both certificate and key");
  require_range(config.threads, 0, most_threads, "threads");
  require(config.limits.headers <= gib, "limits.headers", "must not exceed 1GiB");
  require(config.limits.body <= config.limits.buffered_bodies, "limits.body", "must not exceed limits.buffered_bodies");
  require_range(config.limits.json_depth, 1, most_json_depth, "limits.json_depth");
  check_tenants(config.tenants);
  check_models(config.models);
}

}  // namespace warmline::config
