#include "tools/launch/launch.hpp"

#include <cstdio>
#include <cstdlib>
#include <thread>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/ascii.hpp"
#include "base/clock.hpp"
#include "base/error.hpp"
#include "base/files.hpp"
#include "base/scope_exit.hpp"
#include "base/typed_text.hpp"
#include "config/hub_model.hpp"
#include "config/load.hpp"
#include "config/percent.hpp"
#include "config/secrets.hpp"
#include "tools/format.hpp"
#include "tools/launch/agents.hpp"
#include "tools/launch/processes.hpp"
#include "tools/launch/server_start.hpp"
#include "tools/model_commands.hpp"
#include "tools/serve_options.hpp"
#include "transcript/json/document.hpp"
#include "workers/launch/launch_spec.hpp"

namespace warmline::cli {
namespace {

// Most agents' instructions and tools alone take 10,000 to 20,000 tokens.
constexpr std::size_t least_agent_context = 32 * config::kib;
constexpr double longest_first_check_s = 30;

bool can_chat(json::Value model) {
  return model["kind"].escaped() != "embedding" && model["kind"].escaped() != "reranking";
}

bool is_served(const AdminClient& admin, const std::string& name) {
  try {
    return !admin.call("GET", "/api/models/" + config::percent_encoded(name)).empty();
  } catch (const Error& error) {
    if (error.code() != "model_not_found") throw;
    return false;
  }
}

// With no name asked for: a model that is loaded, or else the first.
std::string choose_model(const AdminClient& admin, const std::string& asked) {
  if (!asked.empty() && is_served(admin, asked)) return asked;
  if (names_model_file(asked) && is_served(admin, config::usual_name_of(asked))) return config::usual_name_of(asked);
  const json::Document answer(admin.call("GET", "/api/models"));
  std::vector<std::string> names;
  for (const json::Value model : answer["models"]) {
    if (!can_chat(model)) continue;
    if (asked.empty() && model["state"].escaped() == "loaded") return model["name"].text();
    names.push_back(model["name"].text());
  }
  if (names.empty()) throw std::runtime_error("the server has no chat model");
  if (asked.empty()) return names.front();
  throw std::runtime_error(printable(fmt::format("the server at {} has no model '{}'. It has: {}", admin.url().text(),
                                                 asked, fmt::join(names, ", "))));
}

// Returns the model's context, which may be chosen only as it loads.
std::optional<std::size_t> bring_up(const AdminClient& admin, const std::string& name, bool is_new_server) {
  const std::string path = "/api/models/" + config::percent_encoded(name);
  for (const Stopwatch watch;; std::this_thread::sleep_for(std::chrono::milliseconds(50))) {
    const json::Document model(admin.call("GET", path));
    if (!can_chat(model.root()))
      throw std::runtime_error(fmt::format("{} is for {}, and cannot chat", printable(name), shown(model["kind"])));
    if (model["launched"].is_true()) {
      if (model["state"].escaped() != "loaded") fmt::print(stderr, "Loading {}.\n", printable(name));
      return json::Document(await_load(admin, name))["context"].count();
    }
    if (model["ready"].is_true()) return model["context"].count();
    // A new server has yet to check its attached workers.
    if (!is_new_server || watch.seconds() > longest_first_check_s)
      throw std::runtime_error(fmt::format("no worker of {} is up; see warmline workers ls", printable(name)));
  }
}

config::Url api_to_call(const LaunchOptions& options, const FoundServer& server, const AdminClient& admin) {
  if (!options.url.empty()) return config::parse_url(options.url);
  if (server.api_url.empty() || server.api_url.ends_with(":0"))
    throw std::runtime_error("the server does not say on which port its API is; give --url");
  config::Url url = config::parse_url(server.api_url);
  if (url.address.is_wildcard()) url.address.host = admin.url().address.host;
  return url;
}

std::string key_to_send(const config::Config& settings) {
  if (std::string key = config::process_env("WARMLINE_API_KEY").value_or(""); !key.empty()) return key;
  if (settings.tenants.size() != 1) return "none";
  const config::Tenant& tenant = settings.tenants.front();
  const std::string& key = tenant.api_key.empty() ? tenant.api_keys.front() : tenant.api_key;
  return config::Secret::is_digest(key) ? "none" : key;
}

// An agent would retry for minutes, or offer to log in to its cloud.
void check_access(const config::Url& url, const std::string& key, const std::string& model) {
  int status = 0;
  try {
    const workers::HttpClient api(workers::Peer(url, key), std::chrono::seconds(5));
    status = api.get("/v1/models/" + config::percent_encoded(model), {}).status;
  } catch (const Error& error) {
    throw NoAnswer(
        fmt::format("no answer from the API at {}; give its address with --url\n{}", url.text(), error.what()));
  }
  if (status == 401) throw std::runtime_error("the server needs a tenant's key: set WARMLINE_API_KEY");
  if (status != 200)
    throw std::runtime_error(
        fmt::format("{} does not offer {} to this key (HTTP {})", url.text(), printable(model), status));
}

void announce(const std::string& agent, const AgentSession& session) {
  const std::string size = session.context ? grouped(*session.context) + " tokens" : "unknown size";
  fmt::print(stderr, "Running {} on {}, with a context of {}.\n", agent, printable(session.model), size);
  if (session.context && *session.context < least_agent_context && agent != "aider")
    fmt::print(stderr, "Its own instructions may fill most of that. Raise --context, or the model's launch.context.\n");
}

int run_agent(const std::filesystem::path& program, const std::string& agent, AgentSession session) {
  std::string folder = std::filesystem::temp_directory_path() / "warmline-launch-XXXXXX";
  if (::mkdtemp(folder.data()) == nullptr) throw_errno("cannot create " + folder);
  const ScopeExit remove_folder([&] {
    std::error_code ignored;
    std::filesystem::remove_all(folder, ignored);
  });
  session.folder = folder;
  session.system_settings = with_plain_lines(read_file(system_settings_file(agent, session.environment)));
  AgentRun run = plan_agent_run(agent, session);
  for (const auto& [file, text] : run.files) replace_file(file, text);
  announce(agent, session);
  run.arguments.insert(run.arguments.begin(), program);
  return run_in_foreground({std::move(run.arguments), std::move(run.environment)});
}

AgentSession prepare_session(const LaunchOptions& options, const config::Config& settings, const AdminClient& admin,
                             const FoundServer& server) {
  const config::Url api = api_to_call(options, server, admin);
  const bool has_one_model = server.is_new() && options.admin.config.empty();
  const std::string asked = options.model.empty() ? settings.default_model : options.model;
  AgentSession session{.url = api.text(),
                       .key = key_to_send(settings),
                       .model = choose_model(admin, has_one_model ? "" : asked),
                       .arguments = options.agent_arguments,
                       .environment = workers::current_environment()};
  check_access(api, session.key, session.model);
  session.context = bring_up(admin, session.model, server.is_new());
  return session;
}

std::string last_line_of(const std::filesystem::path& log) {
  const std::string text(trim(read_file(log)));
  return printable(text.substr(text.rfind('\n') + 1));
}

}  // namespace

int launch_agent(const LaunchOptions& options) {
  const std::optional<std::filesystem::path> program = workers::find_program(options.agent);
  if (!program) throw std::runtime_error(fmt::format("{} is not on PATH; install it first", options.agent));
  const config::Config settings = options.admin.config.empty() ? config::Config() : load_config(options.admin.config);
  const AdminClient admin(options.admin);
  const ServerLease lease(admin.url().address.port);
  const ScopeExit give_up([&] { lease.give_up(); });
  const FoundServer server = find_or_start_server(options, admin, lease);
  lease.end_start();
  if (!server.is_new() && !(options.context.empty() && options.listen.empty()))
    fmt::print(stderr, "A server is running already, so --context and --listen have no effect.\n");
  try {
    return run_agent(*program, options.agent, prepare_session(options, settings, admin, server));
  } catch (const NoAnswer&) {
    if (!server.is_new() || !options.url.empty()) throw;
    lease.give_up();  // a server whose only model fails to load exits, and then writes why
    throw std::runtime_error("the server gave no answer. Its log ends with:\n" + last_line_of(server.log));
  }
}

}  // namespace warmline::cli
