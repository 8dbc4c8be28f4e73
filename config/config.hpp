#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

// The settings of one deployment, as plain values. docs/configuration.md describes each key.
namespace warmline::config {

using Duration = std::chrono::milliseconds;
inline constexpr std::uint64_t kib = 1024;
inline constexpr std::uint64_t mib = 1024 * kib;
inline constexpr std::uint64_t gib = 1024 * mib;

struct Address {
  std::string host;  // a name or an IP address, without brackets
  std::uint16_t port = 0;

  [[nodiscard]] bool is_loopback() const;  // by its spelling: no name is resolved
  [[nodiscard]] bool is_wildcard() const { return host == "0.0.0.0" || host == "::"; }
  bool operator==(const Address&) const = default;
};

struct Url {
  Address address;
  std::string base_path;  // empty, or "/prefix": no trailing slash and no trailing "/v1"
  bool https = false;

  [[nodiscard]] std::string authority() const;  // "host:port", with brackets around an IPv6 address
  [[nodiscard]] std::string text() const;       // scheme + authority + base_path
  bool operator==(const Url&) const = default;
};

enum class Continuation : std::uint8_t { live, faithful };

// The `engine` of a worker that is asked what it is.
inline constexpr const char* detect_engine = "detect";

enum class Role : std::uint8_t { decode, prefill };

struct KvEvents {
  bool enabled = false;
  std::optional<Address> address;  // of the first rank's publisher; none: the engine is asked
  bool operator==(const KvEvents&) const = default;
};

// The KV cache of an engine that manages its own.
struct EngineCache {
  std::optional<bool> lasting;  // it outlives a restart of the engine; unset: learned
  std::string shared;           // workers that have the same name here read each other's cache
  std::optional<Url> lmcache;   // the HTTP server of its LMCache
  std::string lmcache_api_key;
  std::string weights;  // a name for them; KV that was stored under another is not read
  bool operator==(const EngineCache&) const = default;
};

// What a worker is given to do, and what it tells.
struct Duties {
  double weight = 1;
  std::size_t max_concurrent = 0;  // 0: any number
  Role role = Role::decode;
  KvEvents kv_events;
  EngineCache cache;
  std::filesystem::path model_file;  // where warmline finds the very file that an attached llama-server loads
  bool operator==(const Duties&) const = default;
};

struct WorkerConfig {
  Url url;
  std::string engine = detect_engine;
  std::string api_key;
  std::string model;              // its name for the model; empty: found from its list
  std::filesystem::path ca_file;  // empty: the system's roots
  Duties duties;
  bool operator==(const WorkerConfig&) const = default;
};

// A Service, whose pods are the workers.
struct Kubernetes {
  std::string service;
  std::string in_namespace;  // empty: that of the account
  std::string port;          // the name of one of the Service's ports, or a pod's port number; empty: the only one
  bool https = false;        // of the pods
  std::optional<Url> api;    // none: that of the cluster in which warmline runs
  std::filesystem::path account = "/var/run/secrets/kubernetes.io/serviceaccount";  // has token, ca.crt and namespace
  bool operator==(const Kubernetes&) const = default;
};

// A changing list of workers, which all get the same settings. Exactly one of `dns`, `file` and `kubernetes` is set.
struct Discovery {
  Url dns;
  std::filesystem::path file;
  std::optional<Kubernetes> kubernetes;
  Duration interval = std::chrono::seconds(2);
  std::string engine = detect_engine;
  std::string api_key;
  std::string model;
  std::filesystem::path ca_file;
  Duties duties;
  bool operator==(const Discovery&) const = default;
};

// In a word of `launch.command`.
inline constexpr std::string_view port_placeholder = "{port}";
// As `launch.projector`: a model from the hub goes without its own.
inline constexpr std::string_view no_projector = "none";

// As `launch.context`: all that the model was trained for.
inline constexpr std::size_t trained_context = 0;

// How long a launched model stays loaded. A change of these restarts no engine.
struct Stay {
  bool keep_loaded = false;
  std::string group;                    // empty: none
  std::optional<Duration> idle_unload;  // unset: loading.idle_unload
  bool operator==(const Stay&) const = default;
};

// An engine that warmline starts. Exactly one of `model` and `command` is set.
struct Launch {
  std::filesystem::path model;  // or "hf:OWNER/REPO:QUANT"
  std::size_t replicas = 1;
  std::optional<std::size_t> slots;    // unset, like the context: chosen to fit the memory
  std::optional<std::size_t> context;  // tokens per slot, or `trained_context`
  std::vector<std::string> args;
  std::filesystem::path projector;
  std::filesystem::path draft;   // for speculative decoding; a file, or on the hub
  std::filesystem::path binary;  // empty: engine.binary
  std::vector<std::string> env;  // each as "NAME=value"
  std::vector<std::string> command;
  std::optional<std::uint64_t> memory;   // of a replica; unset: estimated
  std::optional<Duration> stop_timeout;  // from SIGTERM to SIGKILL; unset: what its engine needs
  Stay stay;
  bool operator==(const Launch&) const = default;
};

// Models that take turns with each other.
struct Group {
  std::string name;
  std::size_t max_models = 1;
};

// The group of the embedders and rerankers that name none. It exists whether the config has it or not.
inline constexpr std::string_view helper_group = "helpers";

// If this section is present, launched models load on demand.
struct Loading {
  std::size_t max_models = 3;  // of the models in no group
  std::vector<Group> groups;
  Duration idle_unload{};               // 0: never
  std::optional<std::uint64_t> memory;  // of each device; unset: what is free at the first load
  Duration max_wait = std::chrono::minutes(1);
  Duration timeout = std::chrono::minutes(15);
};

// Opt-in rules that change what the model reads. Patterns are RE2.
struct Drift {
  std::vector<std::string> agents;  // each adds the ready rules of that name
  std::vector<std::string> volatile_system;
  bool date_lines = false;  // adds a ready pattern to volatile_system
  std::vector<std::string> moving_reminders;
  bool tidied_calls = false;
};

// Where a state is valid, in tokens.
struct Resume {
  std::size_t page = 1;
  std::size_t lookahead = 0;
  std::optional<std::size_t> grid;
  bool operator==(const Resume&) const = default;
};

struct Reranker {
  Url url;
  std::string model;
  std::string api_key;
  std::filesystem::path ca_file;
  Duration timeout = std::chrono::seconds(10);  // for all of one turn's calls
};

// Serves a shortened view of long new content. It is lossy, so it is opt-in.
struct Paging {
  bool enabled = false;
  std::size_t min_tokens = 16384;
  double keep = 0.3;
  std::size_t taper_tokens = 32768;
  std::vector<std::string> tools;  // empty: every tool
  std::size_t recall_tokens = 2048;
  std::optional<double> recall_share;  // unset, like the floor: the scorer's own
  std::optional<double> recall_floor;
  std::optional<Reranker> reranker;
  bool fail_closed = false;
  std::size_t max_views = 256;
  Duration ttl = std::chrono::hours(72);
};

// What is done to a request's members before it is served. Each is the text of a JSON object, or empty.
struct Fields {
  std::string set;       // wins over the client's; a null removes the member
  std::string defaults;  // yields to the client's
  std::string caps;      // numbers that the client's may not exceed
  bool operator==(const Fields&) const = default;
};

// A further name of a model, with the same engines and the same cache.
struct Preset {
  std::string name;
  Fields fields;
};

struct Model {
  std::string name;
  std::filesystem::path folder;  // in place of a name: it stands for each model in the folder, until those are listed
  Continuation continuation = Continuation::live;
  Drift drift;
  Resume resume;
  Paging paging;
  std::optional<Launch> launch;
  std::vector<WorkerConfig> workers;
  std::vector<Discovery> discovery;
  std::vector<std::string> aliases;
  Fields fields;
  std::vector<Preset> presets;
  std::string fallback;                    // the model that answers while this one has no worker
  std::optional<Duration> fallback_after;  // or once a turn would wait longer than this
  std::string listed_as;                   // no key: the alias that /v1/models shows in place of its name

  [[nodiscard]] bool answers_to(std::string_view asked) const {
    return name == asked || std::ranges::count(aliases, asked) > 0 ||
           std::ranges::count(presets, asked, &Preset::name) > 0;
  }
};

// The certificate of the inference API's listener. Both paths are empty for plain HTTP.
struct Tls {
  std::filesystem::path certificate;
  std::filesystem::path key;
};

struct EngineConfig {
  std::filesystem::path binary;  // empty: the bundled engine
};

struct Index {
  std::uint64_t max_size = 4 * gib;
  std::optional<std::uint64_t> max_responses_size;  // none: as max_size
  Duration ttl = std::chrono::hours(72);
};

struct Snapshots {
  bool enabled = true;
  std::filesystem::path dir;  // the loader fills in data_dir/kv
  std::uint64_t max_size = 64 * gib;
  std::optional<std::uint64_t> memory;  // none: a quarter of the machine's
  std::uint64_t daily_writes = 512 * gib;
  std::size_t min_tokens = 512;
  std::size_t mark_gap = 1024;
  std::size_t save_growth = 8192;
  Duration save_idle = std::chrono::minutes(2);
  Duration ttl = std::chrono::hours(72);
  std::string remote;  // "s3://bucket/prefix" or "file:///folder"; empty: none
  std::uint64_t remote_max_size = 1024 * gib;
  std::uint64_t remote_rate = 256 * mib;  // bytes a second that a host uploads
};

enum class Priority : std::int8_t { low = -1, normal, high };

struct Tenant {
  std::string name;
  std::string api_key;
  std::vector<std::string> api_keys;  // further keys, beside `api_key`
  std::vector<std::string> models;    // names or aliases; empty: every model
  Priority priority = Priority::normal;
  std::size_t tokens_per_minute = 0;    // 0: any number
  std::size_t max_concurrent = 0;       // 0: any number
  std::size_t requests_per_minute = 0;  // 0: any number
  std::size_t burst = 0;                // 0: a minute's worth
  bool front = false;                   // this tenant may name the tenant that a request is from
  std::string cache_group;              // tenants in the same group share an engine's own cache

  [[nodiscard]] bool may_use(const Model& model) const {
    return models.empty() || std::ranges::any_of(models, [&](const std::string& m) { return model.answers_to(m); });
  }
};

// A person or a program that may use the admin API, and that the log names.
struct Admin {
  std::string name;
  std::string token;
};

struct Valkey {
  Address address;
  std::string user;
  std::string password;
  std::size_t database = 0;
  bool tls = false;
  bool operator==(const Valkey&) const = default;
};

struct Cluster {
  std::optional<Valkey> valkey;
  std::filesystem::path ca_file;  // empty: the system's roots
  std::string secret;
  Duration timeout = std::chrono::milliseconds(50);
  Duration response_timeout = std::chrono::milliseconds(500);
};

struct Handover {
  bool enabled = true;
  std::uint64_t rate = gib;  // bytes a second
  bool prefill = true;
  std::size_t max_prefills = 64;  // for each drain or upgrade
};

// Where OpenTelemetry spans go.
struct Tracing {
  Url endpoint;
  std::vector<std::string> headers;  // each as "Name=value"
  std::filesystem::path ca_file;
  double sample = 1;  // of the requests that bring no trace
  std::string service_name = "warmline";
};

// Clients' text around the place where a request leaves its conversation.
struct Excerpts {
  bool enabled = false;
  std::uint64_t size = 200;  // bytes on each side
  Duration ttl = std::chrono::hours(1);
};

struct Cors {
  std::vector<std::string> origins;
  Duration max_age = std::chrono::minutes(10);
};

struct Limits {
  std::uint64_t headers = 64 * kib;
  std::uint64_t body = 32 * mib;
  std::uint64_t buffered_bodies = gib;
  std::size_t json_depth = 256;
  std::size_t messages = 20'000;
  std::size_t queue = 1024;
  std::size_t retries = 2;
  std::size_t connections = 30'000;
  std::uint64_t unsent_stream = 16 * mib;
  std::size_t worker_failures = 3;  // 0: no worker is ejected
};

struct Timeouts {
  Duration client_headers = std::chrono::seconds(10);
  Duration client_body = std::chrono::seconds(30);
  Duration client_write = std::chrono::seconds(60);
  Duration client_keep_alive = std::chrono::seconds(120);
  Duration worker_connect = std::chrono::seconds(2);
  Duration worker_first_token = std::chrono::seconds(900);
  Duration worker_gap = std::chrono::seconds(300);
  Duration worker_idle = std::chrono::seconds(4);
  Duration health_interval = std::chrono::seconds(1);
  Duration health_check = std::chrono::seconds(5);
  Duration progress = std::chrono::seconds(60);
  Duration ejection = std::chrono::seconds(10);
  Duration contention = std::chrono::minutes(10);
  Duration queue = std::chrono::seconds(600);
  Duration hold = std::chrono::minutes(2);
  Duration stream_silence = std::chrono::seconds(15);
  Duration drain = std::chrono::seconds(600);
};

struct Config {
  Address listen{"127.0.0.1", 8080};
  Address admin_listen{"127.0.0.1", 9464};
  std::string admin_token;  // empty, like `admins`: none is asked for, which only loopback allows
  std::vector<Admin> admins;
  std::vector<std::string> allowed_hosts;  // further names that a request's Host may have
  std::filesystem::path data_dir = "warmline-data";
  std::size_t threads = 0;  // 0: one per core
  Tls tls;
  EngineConfig engine;
  Index index;
  Snapshots snapshots;
  Limits limits;
  Timeouts timeouts;
  Cors cors;
  Cluster cluster;
  Handover handover;
  std::optional<Tracing> tracing;
  Excerpts excerpts;
  std::vector<Tenant> tenants;
  std::vector<Model> models;
  std::optional<Loading> loading;
  std::string default_model;  // for the names that no model has
};

}  // namespace warmline::config
