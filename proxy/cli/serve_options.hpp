#pragma once

#include <optional>
#include <string>
#include <vector>

#include "config/config.hpp"

namespace warmline::cli {

// The flags of `warmline serve`. Those that a config file has too win over it.
struct ServeOptions {
  std::string config;
  std::string model;
  std::vector<std::string> workers;
  std::string name;
  std::optional<std::size_t> replicas;
  std::optional<std::size_t> slots;
  std::string context;
  std::string engine;
  std::string listen;
  std::string admin_listen;
  std::string data_dir;

  // Throws config::ConfigError.
  [[nodiscard]] config::Config to_config() const;
};

}  // namespace warmline::cli
