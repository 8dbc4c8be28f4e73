#include "config/validate.hpp"

#include <algorithm>
#include <limits>
#include <map>
#include <set>

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <re2/re2.h>

#include "base/ascii.hpp"
#include "config/command_line.hpp"
#include "config/hub_model.hpp"
#include "config/remote.hpp"
#include "config/secrets.hpp"
#include "transcript/json/document.hpp"
#include "transcript/keys/ready_rules.hpp"
#include "transcript/request_fields.hpp"

namespace warmline::config {
namespace {

constexpr std::size_t most_threads = 1024;
constexpr std::size_t most_replicas = 256;
constexpr std::size_t most_json_depth = 1024;  // the parser recurses
constexpr std::uint64_t longest_excerpt = 2 * kib;
constexpr std::size_t shortest_remote_secret = 16;
constexpr std::size_t most_slots = 256;
constexpr std::size_t most_tokens = std::numeric_limits<std::int32_t>::max();  // engines count them in 32 bits

// Why `set`, `default` and `cap` do not take a member. Empty if they do.
std::string objection_to_field(json::Value member) {
  static const std::set<std::string_view> of_client{"model",  "messages",   "prompt",   "input",
                                                    "stream", "cache_salt", "extra_key"};
  static const std::set<std::string_view> without_effect{"stream_options", "id_slot", "store", "previous_response_id"};
  static const std::map<std::string_view, std::string_view> chat_names{
      {"stop_sequences", "stop"},
      {"output_config", "reasoning_effort or response_format"},
      {"text", "response_format"}};
  const std::string_view name = member.name();
  if (of_client.contains(name)) return "is the client's to give";
  if (name.starts_with("warmline_")) return "is warmline's to give";
  if (!member) return "";
  if (without_effect.contains(name)) return "cannot be given here";
  if (name == "system" || name == "instructions") return "cannot be given here: the client's messages stay as they are";
  if (const auto found = chat_names.find(name); found != chat_names.end())
    return fmt::format("is no member of a chat completion: write {}, which holds for every API", found->second);
  if (name == "chat_template_kwargs" && !member.is_object())
    return "must be a section, such as {enable_thinking: false}";
  if (takes_whole_number(name) && !member.count() && member.raw() != "-1") return "must be a whole number";
  return "";
}

class Validator {
 public:
  std::vector<Finding> run(Config& config) {
    require(!config.data_dir.empty(), "data_dir", "must not be empty");
    if (config.snapshots.dir.empty()) config.snapshots.dir = config.data_dir / "kv";

    require(config.listen.port == 0 || config.listen != config.admin_listen, "admin_listen", "must differ from listen");
    require(config.admin_listen.is_loopback() || !admins_of(config).empty(), "admin_listen",
            "is not a loopback address, so admin_token must be set: the admin API can add workers and erase the cache");
    check_admins(config);
    check_hosts(config.allowed_hosts);
    require(config.tls.certificate.empty() == config.tls.key.empty(), "tls", "needs both certificate and key");
    require_range(config.threads, 0, most_threads, "threads");
    require(config.limits.headers <= gib, "limits.headers", "must not exceed 1GiB");
    require(config.limits.body <= config.limits.buffered_bodies, "limits.body",
            "must not exceed limits.buffered_bodies");
    require_range(config.limits.json_depth, 1, most_json_depth, "limits.json_depth");
    require(config.cluster.ca_file.empty() || (config.cluster.valkey && config.cluster.valkey->tls), "cluster.ca_file",
            "has no effect unless cluster.valkey starts with rediss://");
    require(config.excerpts.size <= longest_excerpt, "excerpts.size", "must not exceed 2KiB");
    if (!config.snapshots.remote.empty()) check_remote(config);
    if (config.tracing) check_tracing(*config.tracing);
    require(!config.models.empty(), "models", "at least one model is required");
    Seen names;
    for (std::size_t i = 0; i < config.models.size(); ++i)
      check_model(config.models[i], fmt::format("models[{}]", i), names);
    // A folder's models have no names until it is listed. The config is validated again then.
    const bool has_folders = std::ranges::any_of(config.models, [](const Model& m) { return !m.folder.empty(); });
    if (has_folders && !config.loading) config.loading.emplace();
    const IsModel is_model = [&](const std::string& name) { return has_folders || names.contains(name); };
    require(config.default_model.empty() || is_model(config.default_model), "default_model", no_such_model);
    check_tenants(config.tenants, is_model);
    check_fallbacks(config.models, is_model);
    check_groups(config);
    return std::move(findings_);
  }

 private:
  using Seen = std::map<std::string, std::string>;  // the first path of each value
  using IsModel = std::function<bool(const std::string& name)>;
  static constexpr std::string_view no_such_model = "is not the name or alias of any model";

  void require(bool holds, const std::string& path, std::string_view cause) {
    if (!holds) findings_.push_back({path, std::string(cause)});
  }

  void require_range(std::size_t value, std::size_t least, std::size_t most, const std::string& path) {
    require(value >= least && value <= most, path, fmt::format("must be from {} to {}", least, most));
  }

  // Refuses a repeated value by naming its first place, never the value: it may be a secret.
  void require_unique(Seen& seen, const std::string& value, const std::string& path) {
    const auto [first, is_new] = seen.emplace(value, path);
    require(is_new, path, "must be unique, but is the same as " + first->second);
  }

  template <typename Step>
  void attempt(const std::string& path, Step step) {
    try {
      step();
    } catch (const ConfigError& error) {
      require(false, path, error.what());
    }
  }

  void check_api_key(std::string_view key, const std::string& path) {
    require(std::ranges::all_of(key, [](char c) { return c >= ' ' && c <= '~'; }), path,
            "must be printable ASCII, since it travels in an HTTP header");
  }

  // For a key that callers show to warmline, which may be given as its hash.
  void check_accepted_key(const std::string& key, const std::string& path, Seen& keys) {
    require(!key.empty(), path, "is required and must not be empty");
    check_api_key(key, path);
    attempt(path, [&] { require_unique(keys, Secret::of_setting(key).bytes(), path); });
  }

  void check_plain_name(std::string_view name, const std::string& path) {
    require(is_word(name, "_.-"), path, "needs a name of ASCII letters, digits, '_', '.' and '-'");
  }

  void check_admins(const Config& config) {
    Seen tokens;
    if (!config.admin_token.empty()) check_accepted_key(config.admin_token, "admin_token", tokens);
    for (std::size_t i = 0; i < config.admins.size(); ++i) {
      check_plain_name(config.admins[i].name, fmt::format("admins[{}].name", i));
      check_accepted_key(config.admins[i].token, fmt::format("admins[{}].token", i), tokens);
    }
  }

  // Also puts the host names in the form in which they are compared.
  void check_hosts(std::vector<std::string>& hosts) {
    for (std::size_t i = 0; i < hosts.size(); ++i) {
      std::string& host = hosts[i] = lowercase(hosts[i]);
      if (host.ends_with('.')) host.pop_back();
      const std::string_view name = std::string_view(host).substr(host.starts_with("*.") ? 2 : 0);
      require(host == "*" || (is_word(name, "._-") && !name.starts_with('.') && !name.ends_with('.')),
              fmt::format("allowed_hosts[{}]", i),
              "takes a name without a scheme or a port, such as llm.example.com or \"*.example.com\"");
    }
  }

  void check_ca_file(const Url& url, const std::filesystem::path& file, const std::string& at) {
    require(file.empty() || url.https, at + ".ca_file", "has no effect unless the url starts with https://");
  }

  void check_remote(const Config& config) {
    const std::string at = "snapshots.remote";
    attempt(at, [&] { static_cast<void>(parse_remote(config.snapshots.remote)); });
    require(config.snapshots.enabled, at, "has no effect unless snapshots.enabled is true");
    require(config.cluster.secret.size() >= shortest_remote_secret, at,
            fmt::format("needs a cluster.secret of at least {} characters, which encrypts what is stored there",
                        shortest_remote_secret));
  }

  void check_tracing(const Tracing& tracing) {
    require(!tracing.endpoint.address.host.empty(), "tracing.endpoint", "is required, as in http://127.0.0.1:4318");
    check_ca_file(tracing.endpoint, tracing.ca_file, "tracing");
    for (const std::string_view entry : tracing.headers) {
      require(entry.find('=') != std::string_view::npos && is_word(entry.substr(0, entry.find('=')), "_-"),
              "tracing.headers", "takes Name: value, with names of ASCII letters, digits, '_' and '-'");
      check_api_key(entry, "tracing.headers");
    }
  }

  void check_tenants(const std::vector<Tenant>& tenants, const IsModel& is_model) {
    Seen names;
    Seen keys;
    for (std::size_t i = 0; i < tenants.size(); ++i) {
      const auto at = fmt::format("tenants[{}]", i);
      check_plain_name(tenants[i].name, at + ".name");
      if (!tenants[i].cache_group.empty()) check_plain_name(tenants[i].cache_group, at + ".cache_group");
      if (!tenants[i].api_key.empty() || tenants[i].api_keys.empty())
        check_accepted_key(tenants[i].api_key, at + ".api_key", keys);
      for (std::size_t k = 0; k < tenants[i].api_keys.size(); ++k)
        check_accepted_key(tenants[i].api_keys[k], fmt::format("{}.api_keys[{}]", at, k), keys);
      for (std::size_t m = 0; m < tenants[i].models.size(); ++m)
        require(is_model(tenants[i].models[m]), fmt::format("{}.models[{}]", at, m), no_such_model);
      require(tenants[i].burst == 0 || tenants[i].requests_per_minute > 0, at + ".burst", "needs requests_per_minute");
      require_unique(names, tenants[i].name, at + ".name");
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

  void check_drift(const Drift& drift, const std::string& at) {
    std::set<std::string_view> names;
    for (const ReadyRules& ready : ready_rules()) names.insert(ready.name);
    for (std::size_t i = 0; i < drift.agents.size(); ++i) {
      require(names.contains(drift.agents[i]), fmt::format("{}.agents[{}]", at, i),
              fmt::format("expected one of {}", fmt::join(names, ", ")));
    }
    check_patterns(drift.volatile_system, at + ".volatile_system");
    check_patterns(drift.moving_reminders, at + ".moving_reminders");
  }

  void check_fields(const Fields& fields, const std::string& at) {
    for (const auto& [key, text] :
         {std::pair(std::string_view("set"), fields.set), {"default", fields.defaults}, {"cap", fields.caps}}) {
      const json::Document members(text.empty() ? "{}" : text);
      require(members.root().is_object(), fmt::format("{}.{}", at, key), "cannot be written as JSON");
      for (const json::Value member : members.root()) {
        const std::string path = fmt::format("{}.{}.{}", at, key, member.name());
        const std::string objection = objection_to_field(member);
        require(objection.empty(), path, objection);
        require(member || key == "set", path, "needs a value; only under set does a null remove the member");
        require(key != "cap" || !takes_whole_number(member.name()) || member.raw() != "-1", path,
                "must not be negative");
      }
    }
  }

  void check_resume(const Resume& resume, const std::string& at) {
    require(resume.page > 0, at + ".page", "must not be zero");
    if (!resume.grid) return;
    require(*resume.grid > 0, at + ".grid", "must not be zero; leave it out for no grid");
    require(resume.page == 0 || *resume.grid % resume.page == 0, at + ".grid",
            fmt::format("must be a multiple of page ({})", resume.page));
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

  void check_command(const Launch& launch, const std::string& at) {
    const auto has_port = [](const std::string& word) { return word.find(port_placeholder) != std::string::npos; };
    require(std::ranges::any_of(launch.command, has_port), at + ".command",
            "needs ${PORT} or {port} where the engine is told its port");
    const Launch plain{.replicas = launch.replicas,
                       .env = launch.env,
                       .command = launch.command,
                       .memory = launch.memory,
                       .stop_timeout = launch.stop_timeout,
                       .stay = launch.stay};
    require(launch == plain, at + ".command",
            "is the whole command line, so model, projector, draft, slots, context, args and binary must be left out");
  }

  void check_launch(Launch& launch, const std::string& at, bool is_of_folder) {
    attempt(at + ".args", [&] { adopt_command_line(launch); });
    attempt(at + ".model", [&] { static_cast<void>(hub_model(launch.model)); });
    attempt(at + ".draft", [&] { static_cast<void>(hub_model(launch.draft)); });
    const bool has_model = !launch.model.empty() || !launch.command.empty();
    require(has_model || is_of_folder, at + ".model", "is required: the GGUF file to serve");
    require(!has_model || !is_of_folder, at, "takes no model and no command, since the folder gives the models");
    if (!launch.command.empty()) check_command(launch, at);
    require_range(launch.replicas, 1, most_replicas, at + ".replicas");
    const std::size_t slots = launch.slots.value_or(2);
    require_range(slots, 1, most_slots, at + ".slots");
    require_range(launch.context.value_or(0), 0, most_tokens / std::max<std::size_t>(slots, 1), at + ".context");
    for (const std::string_view entry : launch.env) {
      require(entry.find('=') != std::string_view::npos && is_word(entry.substr(0, entry.find('=')), "_"), at + ".env",
              "takes NAME: value, with names of ASCII letters, digits and '_'");
    }
  }

  void check_cache(const EngineCache& cache, const std::string& at) {
    check_api_key(cache.lmcache_api_key, at + ".lmcache_api_key");
    require(cache.lmcache || cache.lmcache_api_key.empty(), at + ".lmcache_api_key", "needs lmcache");
  }

  void check_worker(WorkerConfig worker, const std::string& at, Seen& urls) {
    require(!worker.url.address.host.empty(), at + ".url", "is required");
    check_api_key(worker.api_key, at + ".api_key");
    check_cache(worker.duties.cache, at + ".cache");
    check_ca_file(worker.url, worker.ca_file, at);
    if (worker.url.address.host == "localhost") worker.url.address.host = "127.0.0.1";
    require_unique(urls, worker.url.authority() + worker.url.base_path, at + ".url");
  }

  void check_kubernetes(const Kubernetes& source, const std::filesystem::path& ca_file, const std::string& at) {
    const auto is_label = [](std::string_view name) { return is_word(name, "-") && lowercase(name) == name; };
    require(is_label(source.service), at + ".kubernetes.service",
            "needs the name of a Service, such as vllm; its namespace and port are keys of their own");
    require(source.in_namespace.empty() || is_label(source.in_namespace), at + ".kubernetes.namespace",
            "needs a name of small letters, digits and '-'");
    require(source.port.empty() || is_label(source.port), at + ".kubernetes.port", "needs a port's name or number");
    if (is_digits(source.port))
      attempt(at + ".kubernetes.port", [&] { static_cast<void>(parse_address(source.port)); });
    require(ca_file.empty() || source.https, at + ".ca_file", "has no effect unless kubernetes.https is true");
  }

  void check_discovery(const Discovery& source, const std::string& at) {
    const bool has_dns = !source.dns.address.host.empty();
    require(std::ranges::count(std::array{has_dns, !source.file.empty(), source.kubernetes.has_value()}, true) == 1, at,
            "needs exactly one of dns, file and kubernetes");
    if (source.kubernetes) check_kubernetes(*source.kubernetes, source.ca_file, at);
    check_api_key(source.api_key, at + ".api_key");
    check_cache(source.duties.cache, at + ".cache");
    const std::optional<Address>& publisher = source.duties.kv_events.address;
    require(!publisher || publisher->is_wildcard(), at + ".kv_events",
            "cannot name one host for all the workers found; write auto, or the port alone as in tcp://*:5557");
    if (has_dns) check_ca_file(source.dns, source.ca_file, at);
  }

  void check_name(const std::string& name, const std::string& at, Seen& names) {
    require(!name.empty(), at, "is required");
    require(std::ranges::none_of(name, [](unsigned char c) { return c < ' ' || c == 0x7f; }), at,
            "must not hold control characters");
    require_unique(names, name, at);
  }

  void check_folder(Model& model, const std::string& at) {
    require(model.name.empty() && model.aliases.empty() && model.workers.empty() && model.discovery.empty(), at,
            "stands for each model in its folder, so name, aliases, workers and discovery must be left out");
    for (const Preset& preset : model.presets)
      require(preset.name.starts_with(':'), at + ".presets." + preset.name,
              "must start with ':' in a folder's entry, where it follows each model's name");
    if (!model.launch) model.launch.emplace();
  }

  void check_names(const Model& model, const std::string& at, Seen& names) {
    check_name(model.name, at + ".name", names);
    for (const Preset& preset : model.presets) check_name(preset.name, at + ".presets." + preset.name, names);
    for (std::size_t a = 0; a < model.aliases.size(); ++a)
      check_name(model.aliases[a], fmt::format("{}.aliases[{}]", at, a), names);
  }

  void check_model(Model& model, const std::string& at, Seen& names) {
    model.folder.empty() ? check_names(model, at, names) : check_folder(model, at);
    require(model.launch || !model.workers.empty() || !model.discovery.empty(), at,
            "needs launch or workers, or discovery to find them");
    check_fields(model.fields, at);
    for (const Preset& preset : model.presets) check_fields(preset.fields, at + ".presets." + preset.name);
    check_drift(model.drift, at + ".drift");
    check_resume(model.resume, at + ".resume");
    check_paging(model.paging, at + ".paging");
    if (model.launch) check_launch(*model.launch, at + ".launch", !model.folder.empty());
    Seen urls;
    for (std::size_t w = 0; w < model.workers.size(); ++w)
      check_worker(model.workers[w], fmt::format("{}.workers[{}]", at, w), urls);
    for (std::size_t d = 0; d < model.discovery.size(); ++d)
      check_discovery(model.discovery[d], fmt::format("{}.discovery[{}]", at, d));
  }

  void check_fallbacks(const std::vector<Model>& models, const IsModel& is_model) {
    for (std::size_t i = 0; i < models.size(); ++i) {
      const auto at = fmt::format("models[{}].fallback", i);
      require(!models[i].fallback_after || !models[i].fallback.empty(), at + "_after", "needs fallback");
      if (models[i].fallback.empty()) continue;
      require(!models[i].answers_to(models[i].fallback), at, "must be another model");
      require(is_model(models[i].fallback), at, no_such_model);
    }
  }

  void check_places(const std::vector<Model>& models, const Group& group, const std::string& at) {
    std::size_t kept = 0;
    bool has_others = false;
    for (const Model& model : models) {
      if (!model.launch || model.launch->stay.group != group.name) continue;
      if (model.launch->stay.keep_loaded) ++kept;
      has_others = has_others || !model.launch->stay.keep_loaded;
    }
    const std::size_t needed = kept + (has_others ? 1 : 0);
    require(needed <= group.max_models, at + ".max_models",
            fmt::format("must be at least {}, since each model with keep_loaded takes a place for good{}", needed,
                        group.name.empty() ? ". For an embedder or a reranker, set group: helpers instead" : ""));
  }

  void check_groups(const Config& config) {
    const std::vector<Group> groups = config.loading ? config.loading->groups : std::vector<Group>();
    for (std::size_t i = 0; i < config.models.size(); ++i) {
      const std::string group = config.models[i].launch.value_or(Launch()).stay.group;
      require(group.empty() || group == helper_group || std::ranges::count(groups, group, &Group::name) > 0,
              fmt::format("models[{}].launch.group", i), "is not among loading.groups");
    }
    if (config.loading) check_places(config.models, {"", config.loading->max_models}, "loading");
    for (const Group& group : groups) {
      require(!group.name.empty(), "loading.groups", "has a group without a name");
      check_places(config.models, group, "loading.groups." + group.name);
    }
  }

  std::vector<Finding> findings_;
};

}  // namespace

std::vector<Finding> validate(Config& config) { return Validator().run(config); }

}  // namespace warmline::config
