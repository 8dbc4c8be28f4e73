#include "tools/serve_options.hpp"

#include <CLI/CLI.hpp>

#include "config/command_line.hpp"
#include "config/hub_model.hpp"
#include "config/load.hpp"
#include "config/units.hpp"
#include "tools/engine_command.hpp"
#include "tools/import/llama_swap.hpp"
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
  if (options.engine_flags.empty()) return launch;
  launch.args = options.engine_flags;
  launch.args.insert(launch.args.begin(), "llama-server");  // so they mean what they do in its own command line
  const config::Launch flags_only = launch;
  config::adopt_command_line(launch);
  if ((flags_only.slots && launch.slots != flags_only.slots) ||
      (flags_only.context && launch.context != flags_only.context))
    throw config::ConfigError("give either --slots and --context, or the engine's -np and -c");
  return launch;
}

config::Model model_of(const ServeOptions& options) {
  config::Model model{.name = options.name};
  if (options.launches()) {
    fs::path& file = model.launch.emplace(launch_of(options)).model;
    if (!options.model.empty()) file = options.model;
    if (file.empty()) throw config::ConfigError("the engine's flags need --model or --models-dir");
    if (model.name.empty()) model.name = config::usual_name_of(file);
    if (!config::hub_model(file)) file = fs::absolute(file);
  }
  for (const config::Url& url : options.worker_urls()) model.workers.push_back({.url = url});
  return model;
}

config::Config models_of(const ServeOptions& options, const WorkerModels& listed) {
  if (!options.launches() && (options.replicas || options.slots || !options.context.empty()))
    throw config::ConfigError("--replicas, --slots and --context need --model or --models-dir");
  if (!options.config.empty() && options.launches())
    throw config::ConfigError("with --config, the engine's flags go in each model's launch.args");
  if (!options.config.empty()) return load_config(options.config);
  config::Config out{.data_dir = default_data_dir()};
  if (!options.models_dirs.empty()) {
    for (const std::string& folder : options.models_dirs)
      out.models.push_back({.folder = fs::absolute(folder), .launch = launch_of(options)});
    out.loading = {.max_models = options.max_models.value_or(config::Loading().max_models)};
  } else if (options.follows_workers()) {
    listed.offer(out);
  } else if (options.launches() || !options.workers.empty()) {
    out.models = {model_of(options)};
  } else {
    throw config::ConfigError(
        "nothing to serve: give --config FILE, --model FILE.gguf, --models-dir DIR or --worker URL");
  }
  return out;
}

}  // namespace

config::Config load_config(const std::string& file, const config::Inspector& inspect) {
  try {
    return config::load(file, workers::engine_names(), inspect);
  } catch (const config::ConfigError&) {
    if (!is_llama_swap_config(file)) throw;
  }
  throw config::ConfigError(file + " is a llama-swap config. Convert it with: warmline import " + file +
                            " > warmline.yaml");
}

fs::path default_data_dir() {
  const fs::path here = config::Config().data_dir;
  const fs::path state = workers::variable("XDG_STATE_HOME");
  const fs::path home = workers::variable("HOME");
  if (fs::exists(here) || !(state.is_absolute() || home.is_absolute())) return fs::absolute(here);
  return (state.is_absolute() ? state : home / ".local" / "state") / "warmline";
}

void ServeOptions::add_flags(CLI::App& command) {
  CLI::Option* file = command.add_option("--config", config, "A YAML config file")->type_name("FILE");
  CLI::Option* launched =
      command.add_option("--model", model, "Launch the engine on this GGUF file, or on hf:OWNER/REPO:QUANT")
          ->type_name("FILE")
          ->excludes(file);
  CLI::Option* folder =
      command.add_option("--models-dir", models_dirs, "Serve every GGUF model in a folder, on demand; may be repeated")
          ->allow_extra_args(false)
          ->type_name("DIR")
          ->excludes(file, launched);
  command.add_option("--max-models", max_models, "Models that are loaded at once [3]")->type_name("N")->needs(folder);
  command.add_option("--worker", workers, "Use a running engine; may be repeated")
      ->type_name("URL")
      ->excludes(file, folder);
  command.add_option("--name", name, "The model's name, which workers are sent too")
      ->type_name("NAME")
      ->excludes(file, folder);
  command.add_option("--replicas", replicas, "Engines to launch [1]")->type_name("N");
  command.add_option("--slots", slots, "Slots per engine [2, if they fit]")->type_name("N");
  command.add_option("--context", context, "Tokens per slot [as many as fit]")->type_name("N");
  command.add_option("--engine", engine, "The engine to launch [the bundled one]")->type_name("FILE");
  command.add_option("--listen", listen, "Address of the API [127.0.0.1:8080]")->type_name("ADDRESS");
  command.add_option("--admin-listen", admin_listen, "Address of the metrics and the admin API [127.0.0.1:9464]")
      ->type_name("ADDRESS");
  command.add_option("--data-dir", data_dir, "Folder for the index and snapshots [~/.local/state/warmline]")
      ->type_name("DIR");
  command.add_option("--drift", drift, "Ignore what this agent rewrites in its prompts; may be repeated")
      ->type_name("NAME")
      ->allow_extra_args(false);
}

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
  for (const config::Model& each : made.models) {
    const config::Launch launch = each.launch.value_or(config::Launch());
    if (const auto hub = config::hub_model(launch.model)) workers::check_available(*hub);
    if (const auto hub = config::hub_model(launch.draft)) workers::check_draft_available(*hub);
  }
  std::ignore = workers::install::install_engine({.backend = backend_from_environment()}, workers::cache_dir());
}

config::Config ServeOptions::to_config(const WorkerModels& listed) const {
  config::Config out = models_of(*this, listed);
  if (!listen.empty()) out.listen = config::parse_address(listen);
  if (!admin_listen.empty()) out.admin_listen = config::parse_address(admin_listen);
  // A flag would show the token in the process list.
  if (!out.admin_listen.is_loopback() && out.admin_token.empty() && out.admins.empty()) {
    out.admin_token = config::process_env("WARMLINE_ADMIN_TOKEN").value_or("");
    if (out.admin_token.empty()) {
      throw config::ConfigError("--admin-listen is not a loopback address, so WARMLINE_ADMIN_TOKEN must be set");
    }
  }
  if (!engine.empty()) out.engine.binary = engine;
  for (config::Model& each : out.models) each.drift.agents.insert(each.drift.agents.end(), drift.begin(), drift.end());
  if (!data_dir.empty()) {
    if (out.snapshots.dir == out.data_dir / "kv") out.snapshots.dir.clear();
    out.data_dir = data_dir;
  }
  out.data_dir = fs::absolute(out.data_dir);
  config::finish(out);
  workers::list_folders(out);
  config::finish(out);
  return out;
}

}  // namespace warmline::cli
