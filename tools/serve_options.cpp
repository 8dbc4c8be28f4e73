#include "tools/serve_options.hpp"

#include "config/hub_model.hpp"
#include "config/load.hpp"
#include "config/units.hpp"
#include "tools/engine_command.hpp"
#include "workers/engine_names.hpp"
#include "workers/install/install.hpp"
#include "workers/launch/launcher.hpp"
#include "workers/launch/model_folder.hpp"

namespace warmline::cli {
namespace {

namespace fs = std::filesystem;

config::Launch launch_of(const ServeOptions& options) {
  config::Launch launch;
  launch.replicas = options.replicas.value_or(launch.replicas);
  launch.slots = options.slots;
  try {
    if (!options.context.empty()) launch.context = config::parse_tokens(options.context);
  } catch (const config::ConfigError& error) {
    throw config::ConfigError(std::string("--context: ") + error.what());
  }
  return launch;
}

config::Model model_of(const ServeOptions& options) {
  config::Model model{.name = options.name};
  if (!options.model.empty()) {
    const std::optional<config::HubModel> hub = config::hub_model(options.model);
    model.launch.emplace(launch_of(options)).model = hub ? fs::path(options.model) : fs::absolute(options.model);
    if (model.name.empty()) model.name = hub ? fs::path(hub->repository).filename() : fs::path(options.model).stem();
  }
  for (const config::Url& url : options.worker_urls()) model.workers.push_back({.url = url});
  return model;
}

config::Config models_of(const ServeOptions& options, const WorkerModels& listed) {
  const bool launches = !options.model.empty() || !options.models_dir.empty();
  if (!launches && (options.replicas || options.slots || !options.context.empty()))
    throw config::ConfigError("--replicas, --slots and --context need --model or --models-dir");
  if (!options.config.empty()) return config::load(options.config, workers::engine_names());
  config::Config out;
  if (!options.models_dir.empty()) {
    out.models = workers::models_in(fs::absolute(options.models_dir), launch_of(options));
    out.loading = {.max_models = options.max_models.value_or(config::Loading().max_models)};
  } else if (options.follows_workers()) {
    listed.offer(out);
  } else if (launches || !options.workers.empty()) {
    out.models = {model_of(options)};
  } else {
    throw config::ConfigError(
        "nothing to serve: give --config FILE, --model FILE.gguf, --models-dir DIR or --worker URL");
  }
  return out;
}

}  // namespace

std::vector<config::Url> ServeOptions::worker_urls() const {
  std::vector<config::Url> urls;
  urls.reserve(workers.size());
  for (const std::string& url : workers) urls.push_back(config::parse_url(url));
  return urls;
}

// A config file is a service's, which may neither write to its cache nor be expected to download at its start.
void ServeOptions::install_missing_engine(const config::Config& made) const {
  if (!engine.empty()) return;
  const std::vector<config::Finding> findings = workers::inspect_launches(made);
  if (findings.size() != 1 || findings.front().path != "engine.binary") return;
  std::ignore = workers::install::install_engine({.backend = backend_from_environment()}, workers::cache_dir());
}

config::Config ServeOptions::to_config(const WorkerModels& listed) const {
  config::Config out = models_of(*this, listed);
  if (!listen.empty()) out.listen = config::parse_address(listen);
  if (!admin_listen.empty()) out.admin_listen = config::parse_address(admin_listen);
  // A flag would show the token in the process list.
  if (!out.admin_listen.is_loopback() && out.admin_token.empty()) {
    out.admin_token = config::process_env("WARMLINE_ADMIN_TOKEN").value_or("");
    if (out.admin_token.empty()) {
      throw config::ConfigError("--admin-listen is not a loopback address, so WARMLINE_ADMIN_TOKEN must be set");
    }
  }
  if (!engine.empty()) out.engine.binary = engine;
  if (!data_dir.empty()) {
    if (out.snapshots.dir == out.data_dir / "kv") out.snapshots.dir.clear();
    out.data_dir = data_dir;
  }
  out.data_dir = fs::absolute(out.data_dir);
  config::finish(out);
  return out;
}

}  // namespace warmline::cli
