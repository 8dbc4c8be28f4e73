#include "config/schema.hpp"

#include <utility>

#include "base/scope_exit.hpp"
#include "config/file/types.hpp"

// To add a key: a field in config.hpp, a line in a table here, and a row in docs/configuration.md.
namespace warmline::config {
namespace {

Table<Tls> tls_keys() {
  return {
      key("certificate", &Tls::certificate, type::path),
      key("key", &Tls::key, type::path),
  };
}

Table<EngineConfig> engine_keys() { return {key("binary", &EngineConfig::binary, type::program)}; }

Table<Index> index_keys() {
  return {
      key("max_size", &Index::max_size, type::size),
      key("max_responses_size", &Index::max_responses_size, type::size),
      key("ttl", &Index::ttl, type::duration),
  };
}

Table<Snapshots> snapshot_keys() {
  return {
      key("enabled", &Snapshots::enabled, type::flag),
      key("dir", &Snapshots::dir, type::path),
      key("max_size", &Snapshots::max_size, type::size),
      key("memory", &Snapshots::memory, type::size_or_zero),
      key("daily_writes", &Snapshots::daily_writes, type::size),
      key("min_tokens", &Snapshots::min_tokens, type::tokens),
      key("mark_gap", &Snapshots::mark_gap, type::tokens),
      key("save_growth", &Snapshots::save_growth, type::tokens),
      key("save_idle", &Snapshots::save_idle, type::duration_or_zero),
      key("ttl", &Snapshots::ttl, type::duration),
      key("remote", &Snapshots::remote, type::text),
      key("remote_max_size", &Snapshots::remote_max_size, type::size),
      key("remote_rate", &Snapshots::remote_rate, type::size),
  };
}

Table<Limits> limit_keys() {
  return {
      key("headers", &Limits::headers, type::size),
      key("body", &Limits::body, type::size),
      key("buffered_bodies", &Limits::buffered_bodies, type::size),
      key("json_depth", &Limits::json_depth, type::positive_count),
      key("messages", &Limits::messages, type::positive_count),
      key("queue", &Limits::queue, type::count),
      key("retries", &Limits::retries, type::count),
      key("connections", &Limits::connections, type::positive_count),
      key("unsent_stream", &Limits::unsent_stream, type::size),
      key("worker_failures", &Limits::worker_failures, type::count),
  };
}

Table<Timeouts> timeout_keys() {
  return {
      key("client_headers", &Timeouts::client_headers, type::duration),
      key("client_body", &Timeouts::client_body, type::duration),
      key("client_write", &Timeouts::client_write, type::duration),
      key("client_keep_alive", &Timeouts::client_keep_alive, type::duration),
      key("worker_connect", &Timeouts::worker_connect, type::duration),
      key("worker_first_token", &Timeouts::worker_first_token, type::duration),
      key("worker_gap", &Timeouts::worker_gap, type::duration),
      key("worker_idle", &Timeouts::worker_idle, type::duration_or_zero),
      key("health_interval", &Timeouts::health_interval, type::duration),
      key("health_check", &Timeouts::health_check, type::duration),
      key("progress", &Timeouts::progress, type::duration),
      key("ejection", &Timeouts::ejection, type::duration),
      key("contention", &Timeouts::contention, type::duration),
      key("queue", &Timeouts::queue, type::duration),
      key("hold", &Timeouts::hold, type::duration_or_zero),
      key("stream_silence", &Timeouts::stream_silence, type::duration),
      key("drain", &Timeouts::drain, type::duration_or_zero),
  };
}

Table<Tenant> tenant_keys() {
  return {
      key("name", &Tenant::name, type::text),
      key("api_key", &Tenant::api_key, type::text),
      key("api_keys", &Tenant::api_keys, type::names),
      key("models", &Tenant::models, type::names),
      key("priority", &Tenant::priority, type::priority),
      key("tokens_per_minute", &Tenant::tokens_per_minute, type::tokens),
      key("max_concurrent", &Tenant::max_concurrent, type::count),
      key("requests_per_minute", &Tenant::requests_per_minute, type::count),
      key("burst", &Tenant::burst, type::count),
      key("front", &Tenant::front, type::flag),
      key("cache_group", &Tenant::cache_group, type::text),
  };
}

Table<Admin> admin_keys() { return {key("name", &Admin::name, type::text), key("token", &Admin::token, type::text)}; }

Table<Cluster> cluster_keys() {
  return {
      key("valkey", &Cluster::valkey, type::valkey),
      key("ca_file", &Cluster::ca_file, type::path),
      key("secret", &Cluster::secret, type::text),
      key("timeout", &Cluster::timeout, type::duration),
      key("response_timeout", &Cluster::response_timeout, type::duration),
  };
}

Table<Handover> handover_keys() {
  return {
      key("enabled", &Handover::enabled, type::flag),
      key("rate", &Handover::rate, type::size),
      key("prefill", &Handover::prefill, type::flag),
      key("max_prefills", &Handover::max_prefills, type::count),
  };
}

Table<Tracing> tracing_keys() {
  return {
      key("endpoint", &Tracing::endpoint, type::collector),    key("headers", &Tracing::headers, type::environment),
      key("ca_file", &Tracing::ca_file, type::path),           key("sample", &Tracing::sample, type::share_or_zero),
      key("service_name", &Tracing::service_name, type::text),
  };
}

Table<Excerpts> excerpt_keys() {
  return {
      key("enabled", &Excerpts::enabled, type::flag),
      key("size", &Excerpts::size, type::size),
      key("ttl", &Excerpts::ttl, type::duration),
  };
}

Table<Cors> cors_keys() {
  return {
      key("origins", &Cors::origins, type::origins),
      key("max_age", &Cors::max_age, type::duration_or_zero),
  };
}

Table<Drift> drift_keys() {
  return {
      key("agents", &Drift::agents, type::names),
      key("volatile_system", &Drift::volatile_system, type::texts),
      key("date_lines", &Drift::date_lines, type::flag),
      key("moving_reminders", &Drift::moving_reminders, type::texts),
      key("tidied_calls", &Drift::tidied_calls, type::flag),
  };
}

Table<Resume> resume_keys() {
  return {
      key("page", &Resume::page, type::tokens),
      key("lookahead", &Resume::lookahead, type::tokens),
      key("grid", &Resume::grid, type::tokens),
  };
}

Table<Reranker> reranker_keys() {
  return {
      key("url", &Reranker::url, type::url),
      key("model", &Reranker::model, type::text),
      key("api_key", &Reranker::api_key, type::text),
      key("ca_file", &Reranker::ca_file, type::path),
      key("timeout", &Reranker::timeout, type::duration),
  };
}

Table<Paging> paging_keys() {
  return {
      key("enabled", &Paging::enabled, type::flag),
      key("min_tokens", &Paging::min_tokens, type::tokens),
      key("keep", &Paging::keep, type::share),
      key("taper_tokens", &Paging::taper_tokens, type::tokens),
      key("tools", &Paging::tools, type::texts),
      key("recall_tokens", &Paging::recall_tokens, type::tokens),
      key("recall_share", &Paging::recall_share, type::share_or_zero),
      key("recall_floor", &Paging::recall_floor, type::share_or_zero),
      section("reranker", &Paging::reranker, reranker_keys()),
      key("fail_closed", &Paging::fail_closed, type::flag),
      key("max_views", &Paging::max_views, type::positive_count),
      key("ttl", &Paging::ttl, type::duration),
  };
}

Table<Stay> stay_keys() {
  return {
      key("keep_loaded", &Stay::keep_loaded, type::flag),
      key("group", &Stay::group, type::text),
      key("idle_unload", &Stay::idle_unload, type::duration_or_zero),
  };
}

Table<Launch> launch_keys() {
  return with_keys_of(&Launch::stay, stay_keys(),
                      {
                          key("model", &Launch::model, type::model),
                          key("projector", &Launch::projector, type::projector),
                          key("draft", &Launch::draft, type::model),
                          key("replicas", &Launch::replicas, type::count),
                          key("slots", &Launch::slots, type::count),
                          key("context", &Launch::context, type::tokens),
                          key("args", &Launch::args, type::words),
                          key("binary", &Launch::binary, type::program),
                          key("env", &Launch::env, type::environment),
                          key("command", &Launch::command, type::command),
                          key("memory", &Launch::memory, type::size_or_zero),
                          key("stop_timeout", &Launch::stop_timeout, type::duration),
                      });
}

Table<Group> group_keys() { return {key("max_models", &Group::max_models, type::positive_count)}; }

Table<Loading> loading_keys() {
  return {
      key("max_models", &Loading::max_models, type::positive_count),
      named("groups", &Loading::groups, group_keys()),
      key("idle_unload", &Loading::idle_unload, type::duration_or_zero),
      key("memory", &Loading::memory, type::size_or_zero),
      key("max_wait", &Loading::max_wait, type::duration_or_zero),
      key("timeout", &Loading::timeout, type::duration),
  };
}

Table<EngineCache> engine_cache_keys() {
  return {
      key("lasting", &EngineCache::lasting, type::flag),
      key("shared", &EngineCache::shared, type::text),
      key("lmcache", &EngineCache::lmcache, type::url),
      key("lmcache_api_key", &EngineCache::lmcache_api_key, type::text),
      key("weights", &EngineCache::weights, type::text),
  };
}

Table<Duties> duty_keys() {
  return {
      key("weight", &Duties::weight, type::weight),
      key("max_concurrent", &Duties::max_concurrent, type::count),
      key("role", &Duties::role, type::role),
      key("kv_events", &Duties::kv_events, type::kv_events),
      section("cache", &Duties::cache, engine_cache_keys()),
      key("model_file", &Duties::model_file, type::path),
  };
}

Table<WorkerConfig> worker_keys() {
  return with_keys_of(&WorkerConfig::duties, duty_keys(),
                      {
                          key("url", &WorkerConfig::url, type::url),
                          key("engine", &WorkerConfig::engine, type::engine_kind),
                          key("api_key", &WorkerConfig::api_key, type::text),
                          key("model", &WorkerConfig::model, type::text),
                          key("ca_file", &WorkerConfig::ca_file, type::path),
                      });
}

Table<Kubernetes> kubernetes_keys() {
  return {
      key("service", &Kubernetes::service, type::text), key("namespace", &Kubernetes::in_namespace, type::text),
      key("port", &Kubernetes::port, type::text),       key("https", &Kubernetes::https, type::flag),
      key("api", &Kubernetes::api, type::url),          key("account", &Kubernetes::account, type::path),
  };
}

Table<Discovery> discovery_keys() {
  return with_keys_of(&Discovery::duties, duty_keys(),
                      {
                          key("dns", &Discovery::dns, type::url),
                          key("file", &Discovery::file, type::path),
                          section("kubernetes", &Discovery::kubernetes, kubernetes_keys()),
                          key("interval", &Discovery::interval, type::duration),
                          key("engine", &Discovery::engine, type::engine_kind),
                          key("api_key", &Discovery::api_key, type::text),
                          key("model", &Discovery::model, type::text),
                          key("ca_file", &Discovery::ca_file, type::path),
                      });
}

Table<Fields> field_keys() {
  return {
      key("set", &Fields::set, type::members),
      key("default", &Fields::defaults, type::members),
      key("cap", &Fields::caps, type::numbers),
  };
}

Table<Model> model_keys() {
  return with_keys_of(&Model::fields, field_keys(),
                      {
                          key("name", &Model::name, type::text),
                          key("folder", &Model::folder, type::path),
                          key("aliases", &Model::aliases, type::names),
                          named("presets", &Model::presets, with_keys_of(&Preset::fields, field_keys(), {})),
                          key("fallback", &Model::fallback, type::text),
                          key("fallback_after", &Model::fallback_after, type::duration),
                          key("continuation", &Model::continuation, type::continuation),
                          section("drift", &Model::drift, drift_keys()),
                          section("resume", &Model::resume, resume_keys()),
                          section("paging", &Model::paging, paging_keys()),
                          section("launch", &Model::launch, launch_keys()),
                          list("workers", &Model::workers, worker_keys(), Shorthand::first_key),
                          list("discovery", &Model::discovery, discovery_keys()),
                      });
}

Table<Config> config_keys() {
  return {
      key("listen", &Config::listen, type::address),
      key("admin_listen", &Config::admin_listen, type::address),
      key("admin_token", &Config::admin_token, type::text),
      list("admins", &Config::admins, admin_keys()),
      key("allowed_hosts", &Config::allowed_hosts, type::names),
      key("data_dir", &Config::data_dir, type::path),
      key("threads", &Config::threads, type::count),
      section("tls", &Config::tls, tls_keys()),
      section("engine", &Config::engine, engine_keys()),
      section("index", &Config::index, index_keys()),
      section("snapshots", &Config::snapshots, snapshot_keys()),
      section("limits", &Config::limits, limit_keys()),
      section("timeouts", &Config::timeouts, timeout_keys()),
      section("cors", &Config::cors, cors_keys()),
      section("cluster", &Config::cluster, cluster_keys()),
      section("loading", &Config::loading, loading_keys(), Empty::has_defaults),
      key("default_model", &Config::default_model, type::text),
      section("handover", &Config::handover, handover_keys()),
      section("tracing", &Config::tracing, tracing_keys()),
      section("excerpts", &Config::excerpts, excerpt_keys()),
      list("tenants", &Config::tenants, tenant_keys()),
      list("models", &Config::models, model_keys()),
  };
}

}  // namespace

std::vector<KeyInfo> describe_keys() {
  std::vector<KeyInfo> keys;
  describe_table(config_keys(), "", keys);
  return keys;
}

std::vector<std::string> changed_keys(const Config& before, const Config& after) {
  std::vector<std::string> paths;
  compare_table(config_keys(), "", before, after, paths);
  return paths;
}

// Only a saved state reaches the remote tier, so with one, a slot is saved sooner by default.
void read_settings(const Value& document, Config& config) {
  constexpr Duration unset = Duration::min();
  Snapshots& snapshots = config.snapshots;
  const Duration usual_idle = std::exchange(snapshots.save_idle, unset);
  const ScopeExit fill_in([&] {
    if (snapshots.save_idle == unset)
      snapshots.save_idle = snapshots.remote.empty() ? usual_idle : std::chrono::seconds(10);
  });
  read_table(config_keys(), document, config);
}

}  // namespace warmline::config
