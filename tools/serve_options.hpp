#pragma once

#include <optional>
#include <string>
#include <vector>

#include "config/load.hpp"
#include "tools/worker_models.hpp"

namespace CLI {  // NOLINT(readability-identifier-naming)
class App;
}

namespace warmline::cli {

// For a server without a config file: ./warmline-data if that exists, or else warmline in the user's state folder.
[[nodiscard]] std::filesystem::path default_data_dir();

// As config::load, but it tells a llama-swap config for what it is.
[[nodiscard]] config::Config load_config(const std::string& file, const config::Inspector& inspect = {});

// The flags of `warmline serve`. Those that a config file has too win over it.
struct ServeOptions {
  std::string config;
  std::string model;
  std::vector<std::string> models_dirs;
  std::optional<std::size_t> max_models;
  std::vector<std::string> workers;
  std::string name;
  std::optional<std::size_t> replicas;
  std::optional<std::size_t> slots;
  std::string context;
  std::string engine;
  std::vector<std::string> engine_flags;
  std::vector<std::string> drift;
  std::string listen;
  std::string admin_listen;
  std::string data_dir;

  // The command writes their values here.
  void add_flags(CLI::App& command);

  [[nodiscard]] bool launches() const { return !model.empty() || !models_dirs.empty() || !engine_flags.empty(); }
  // The models are whatever the workers list.
  [[nodiscard]] bool follows_workers() const { return !workers.empty() && !launches() && name.empty(); }
  // These throw config::ConfigError. `listed` is for such workers.
  [[nodiscard]] std::vector<config::Url> worker_urls() const;
  [[nodiscard]] config::Config to_config(const WorkerModels& listed) const;
  // Fetches the bundled engine if there is no engine at all, and nothing else stands in the way. Throws
  // std::runtime_error.
  void install_missing_engine(const config::Config& made) const;
};

}  // namespace warmline::cli
