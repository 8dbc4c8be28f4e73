#include "config/schema.hpp"

#include <array>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "config/hub_model.hpp"
#include "config/table.hpp"
#include "config/text.hpp"
#include "config/units.hpp"

// To add a key: a field in config.hpp, a line in a table here, and a row in docs/configuration.md.
namespace warmline::config {
namespace {

using Path = std::filesystem::path;
using Texts = std::vector<std::string>;

template <auto parser>
auto parsed(const Value& value) {
  const auto written = value.text();
  try {
    return parser(written);
  } catch (const ConfigError& error) {
    value.fail(error.what());
  }
}

template <auto parser>
auto positive(const Value& value) {
  const auto result = parsed<parser>(value);
  if (result == decltype(result){}) value.fail("must be more than zero");
  return result;
}

std::string parse_text(std::string_view text) { return std::string(trim(text)); }

std::string read_engine(const Value& value) {
  const std::string written = value.text();
  try {
    return parse_engine(written, value.source().engines);
  } catch (const ConfigError& error) {
    value.fail(error.what());
  }
}

Continuation parse_continuation(std::string_view text) {
  const auto word = lowercase(trim(text));
  if (word == "live") return Continuation::live;
  if (word == "faithful") return Continuation::faithful;
  throw ConfigError("expected live or faithful");
}

Texts read_texts(const Value& value) {
  Texts result;
  for (const Value& item : value.items()) result.push_back(item.text());
  return result;
}

// In the form in which a browser sends it.
std::string parse_origin(std::string_view text) {
  std::string origin = lowercase(trim(text));
  if (origin == "*") return origin;
  if (origin.ends_with('/')) origin.pop_back();
  const std::size_t scheme_end = origin.find("://");
  if (scheme_end == std::string::npos || !is_word(origin.substr(0, scheme_end), "+.-") ||
      !is_word(origin.substr(scheme_end + 3), "_.-:[]")) {
    throw ConfigError("expected \"*\", or an origin without a path, such as https://chat.example.com");
  }
  const bool usual_port = (origin.starts_with("http:") && origin.ends_with(":80")) ||
                          (origin.starts_with("https:") && origin.ends_with(":443"));
  return usual_port ? origin.substr(0, origin.rfind(':')) : origin;
}

Texts read_origins(const Value& value) {
  Texts result;
  for (const Value& item : value.items()) result.push_back(parsed<parse_origin>(item));
  return result;
}

Path read_path(const Value& value) { return value.path(); }

Path read_program(const Value& value) {
  const auto name = parse_text(value.text());
  return name.find('/') == std::string::npos ? Path(name) : value.path();
}

Path read_model(const Value& value) {
  const auto name = parse_text(value.text());
  return names_hub_model(name) ? Path(name) : value.path();
}

Path read_projector(const Value& value) {
  return parse_text(value.text()) == no_projector ? Path(no_projector) : value.path();
}

Texts read_words(const Value& value) { return value.is_scalar() ? value.words() : read_texts(value); }

Texts read_command(const Value& value) {
  Texts words = value.words();
  const auto program =
      std::ranges::find_if(words, [](const std::string& w) { return w.find('=') == std::string::npos; });
  if (program != words.end() && program->find('/') != std::string::npos) *program = value.source().folder / *program;
  return words;
}

// A section, or a list of "NAME=value".
Texts read_environment(const Value& value) {
  if (value.is_list()) return read_texts(value);
  Texts entries;
  for (const Value& member : value.members({}))
    entries.push_back(member.key() + "=" + (member.is_null() ? "" : member.text()));
  return entries;
}

Texts read_names(const Value& value) {
  Texts names = value.is_scalar() ? Texts{value.text()} : read_texts(value);
  for (std::string& name : names) name = parse_text(name);
  return names;
}

std::optional<std::uint64_t> read_size(const Value& value) { return parsed<parse_size>(value); }
std::optional<std::size_t> read_grid(const Value& value) { return parsed<parse_tokens>(value); }
std::optional<Valkey> read_valkey(const Value& value) { return parsed<parse_valkey>(value); }
std::optional<double> read_share(const Value& value) { return parsed<parse_share>(value); }

constexpr auto show_nothing = [](const auto&) { return std::string(); };
std::string show_number(const std::size_t& number) { return std::to_string(number); }
std::string show_share(const double& share) { return fmt::format("{}", share); }
std::string show_size(const std::uint64_t& bytes) { return format_size(bytes); }
std::string show_duration(const Duration& duration) { return format_duration(duration); }
std::string show_bool(const bool& on) { return on ? "true" : "false"; }
std::string show_path(const Path& file) { return file.string(); }
std::string show_address(const Address& where) { return Url{where, ""}.authority(); }
std::string show_continuation(const Continuation& mode) { return mode == Continuation::live ? "live" : "faithful"; }
std::string show_role(const Role& role) { return role == Role::decode ? "decode" : "prefill"; }
std::string show_kv_events(const KvEvents& events) { return events.enabled ? "auto" : "off"; }
std::string show_engine(const std::string& name) { return name; }

namespace type {
constexpr Type<bool> flag{parsed<parse_bool>, show_bool};
constexpr Type<std::size_t> count{parsed<parse_count>, show_number};
constexpr Type<std::size_t> positive_count{positive<parse_count>, show_number};
constexpr Type<std::size_t> tokens{parsed<parse_tokens>, show_number};
constexpr Type<std::optional<std::size_t>> grid{read_grid, show_nothing};
constexpr Type<double> share{positive<parse_share>, show_share};
constexpr Type<std::optional<double>> optional_share{read_share, show_nothing};
constexpr Type<std::uint64_t> size{positive<parse_size>, show_size};
constexpr Type<Duration> duration{positive<parse_duration>, show_duration};
constexpr Type<Duration> duration_or_zero{parsed<parse_duration>, show_duration};
constexpr Type<std::string> text{parsed<parse_text>, show_nothing};
constexpr Type<Texts> texts{read_texts, show_nothing};
constexpr Type<Texts> names{read_names, show_nothing};
constexpr Type<Texts> words{read_words, show_nothing};
constexpr Type<Texts> command{read_command, show_nothing};
constexpr Type<Texts> environment{read_environment, show_nothing};
constexpr Type<std::optional<std::uint64_t>> optional_size{read_size, show_nothing};
constexpr Type<Path> model{read_model, show_path};
constexpr Type<Path> projector{read_projector, show_path};
constexpr Type<Texts> origins{read_origins, show_nothing};
constexpr Type<Path> path{read_path, show_path};
constexpr Type<Path> program{read_program, show_path};
constexpr Type<Address> address{parsed<parse_address>, show_address};
constexpr Type<Url> url{parsed<parse_url>, show_nothing};
constexpr Type<std::optional<Valkey>> valkey{read_valkey, show_nothing};
constexpr Type<std::string> engine_kind{read_engine, show_engine};
constexpr Type<Continuation> continuation{parsed<parse_continuation>, show_continuation};
constexpr Type<double> weight{parsed<parse_weight>, show_share};
constexpr Type<Role> role{parsed<parse_role>, show_role};
constexpr Type<KvEvents> kv_events{parsed<parse_kv_events>, show_kv_events};
}  // namespace type

Table<Tls> tls_keys() {
  return {
      key("certificate", &Tls::certificate, type::path),
      key("key", &Tls::key, type::path),
  };
}

Table<Engine> engine_keys() { return {key("binary", &Engine::binary, type::program)}; }

Table<Index> index_keys() {
  return {
      key("max_size", &Index::max_size, type::size),
      key("ttl", &Index::ttl, type::duration),
  };
}

Table<Snapshots> snapshot_keys() {
  return {
      key("enabled", &Snapshots::enabled, type::flag),
      key("dir", &Snapshots::dir, type::path),
      key("max_size", &Snapshots::max_size, type::size),
      key("min_tokens", &Snapshots::min_tokens, type::tokens),
      key("mark_gap", &Snapshots::mark_gap, type::tokens),
      key("save_growth", &Snapshots::save_growth, type::tokens),
      key("save_idle", &Snapshots::save_idle, type::duration_or_zero),
      key("ttl", &Snapshots::ttl, type::duration),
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
      key("max_concurrent", &Tenant::max_concurrent, type::count),
      key("requests_per_minute", &Tenant::requests_per_minute, type::count),
      key("burst", &Tenant::burst, type::count),
      key("front", &Tenant::front, type::flag),
  };
}

Table<Cluster> cluster_keys() {
  return {
      key("valkey", &Cluster::valkey, type::valkey),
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

Table<Cors> cors_keys() {
  return {
      key("origins", &Cors::origins, type::origins),
      key("max_age", &Cors::max_age, type::duration_or_zero),
  };
}

Table<Drift> drift_keys() {
  return {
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
      key("grid", &Resume::grid, type::grid),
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
      key("recall_share", &Paging::recall_share, type::optional_share),
      key("recall_floor", &Paging::recall_floor, type::optional_share),
      section("reranker", &Paging::reranker, reranker_keys()),
      key("fail_closed", &Paging::fail_closed, type::flag),
      key("max_views", &Paging::max_views, type::positive_count),
      key("ttl", &Paging::ttl, type::duration),
  };
}

Table<Launch> launch_keys() {
  return {
      key("model", &Launch::model, type::model),
      key("projector", &Launch::projector, type::projector),
      key("replicas", &Launch::replicas, type::count),
      key("slots", &Launch::slots, type::count),
      key("context", &Launch::context, type::tokens),
      key("args", &Launch::args, type::words),
      key("binary", &Launch::binary, type::program),
      key("env", &Launch::env, type::environment),
      key("command", &Launch::command, type::command),
      key("memory", &Launch::memory, type::optional_size),
      key("keep_loaded", &Launch::keep_loaded, type::flag),
  };
}

Table<Loading> loading_keys() {
  return {
      key("max_models", &Loading::max_models, type::positive_count),
      key("idle_unload", &Loading::idle_unload, type::duration_or_zero),
      key("memory", &Loading::memory, type::optional_size),
      key("max_wait", &Loading::max_wait, type::duration_or_zero),
      key("timeout", &Loading::timeout, type::duration),
  };
}

Table<Duties> duty_keys() {
  return {
      key("weight", &Duties::weight, type::weight),
      key("max_concurrent", &Duties::max_concurrent, type::count),
      key("role", &Duties::role, type::role),
      key("kv_events", &Duties::kv_events, type::kv_events),
  };
}

Table<Worker> worker_keys() {
  return with_keys_of(&Worker::duties, duty_keys(),
                      {
                          key("url", &Worker::url, type::url),
                          key("engine", &Worker::engine, type::engine_kind),
                          key("api_key", &Worker::api_key, type::text),
                          key("model", &Worker::model, type::text),
                          key("ca_file", &Worker::ca_file, type::path),
                      });
}

Table<Discovery> discovery_keys() {
  return with_keys_of(&Discovery::duties, duty_keys(),
                      {
                          key("dns", &Discovery::dns, type::url),
                          key("file", &Discovery::file, type::path),
                          key("interval", &Discovery::interval, type::duration),
                          key("engine", &Discovery::engine, type::engine_kind),
                          key("api_key", &Discovery::api_key, type::text),
                          key("model", &Discovery::model, type::text),
                          key("ca_file", &Discovery::ca_file, type::path),
                      });
}

Table<Model> model_keys() {
  return {
      key("name", &Model::name, type::text),
      key("aliases", &Model::aliases, type::names),
      key("fallback", &Model::fallback, type::text),
      key("continuation", &Model::continuation, type::continuation),
      section("drift", &Model::drift, drift_keys()),
      section("resume", &Model::resume, resume_keys()),
      section("paging", &Model::paging, paging_keys()),
      section("launch", &Model::launch, launch_keys()),
      list("workers", &Model::workers, worker_keys(), Shorthand::first_key),
      list("discovery", &Model::discovery, discovery_keys()),
  };
}

Table<Config> config_keys() {
  return {
      key("listen", &Config::listen, type::address),
      key("admin_listen", &Config::admin_listen, type::address),
      key("admin_token", &Config::admin_token, type::text),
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

std::string parse_engine(std::string_view text, EngineNames engines) {
  std::string name = lowercase(trim(text));
  if (engines.empty() || name == detect_engine || std::ranges::count(engines, name) > 0) return name;
  throw ConfigError(fmt::format("expected one of {}, {}", detect_engine, fmt::join(engines, ", ")));
}

Role parse_role(std::string_view text) {
  const auto word = lowercase(trim(text));
  if (word == "decode") return Role::decode;
  if (word == "prefill") return Role::prefill;
  throw ConfigError("expected prefill or decode");
}

// An address may be copied from the engine's own settings, as in tcp://*:5557.
KvEvents parse_kv_events(std::string_view text) {
  std::string word = lowercase(trim(text));
  if (word == "auto" || word == "true" || word == "on" || word == "yes") return {.enabled = true};
  if (word == "off" || word == "false" || word == "no") return {};
  if (word.starts_with("tcp://")) word.erase(0, std::string_view("tcp://").size());
  if (word.starts_with("*:")) word.replace(0, 1, "0.0.0.0");
  if (word.find(':') == std::string::npos || word.find("://") != std::string::npos)
    throw ConfigError("expected auto, off, or the publisher's address, as in tcp://10.0.0.5:5557");
  const Address address = parse_address(word);
  if (address.port == 0) throw ConfigError("the port cannot be 0");
  return {.enabled = true, .address = address};
}

std::vector<std::string> changed_keys(const Config& before, const Config& after) {
  std::vector<std::string> paths;
  compare_table(config_keys(), "", before, after, paths);
  return paths;
}

void read_settings(const Value& document, Config& config) { read_table(config_keys(), document, config); }

}  // namespace warmline::config
