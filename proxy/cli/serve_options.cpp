#include "proxy/cli/serve_options.hpp"

#include "config/load.hpp"
#include "config/units.hpp"
#include "workers/engine_names.hpp"

namespace warmline::cli {
namespace {

namespace fs = std::filesystem;

config::Model model_of(const ServeOptions& options) {
  if (options.model.empty() && options.workers.empty()) {
    throw config::ConfigError("nothing to serve: give --config FILE, --model FILE.gguf or --worker URL");
  }
  config::Model model{.name = options.name};
  if (model.name.empty()) model.name = options.model.empty() ? "default" : fs::path(options.model).stem().string();
  if (!options.model.empty()) {
    config::Launch& launch = model.launch.emplace(config::Launch{.model = fs::absolute(options.model)});
    launch.replicas = options.replicas.value_or(launch.replicas);
    launch.slots = options.slots.value_or(launch.slots);
    try {
      if (!options.context.empty()) launch.context = config::parse_tokens(options.context);
    } catch (const config::ConfigError& error) {
      throw config::ConfigError(std::string("--context: ") + error.what());
    }
  }
  for (const std::string& url : options.workers) model.workers.push_back({.url = config::parse_url(url)});
  return model;
}

}  // namespace

config::Config ServeOptions::to_config() const {
  config::Config out =
      config.empty() ? config::Config{.models = {model_of(*this)}} : config::load(config, workers::engine_names());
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
