#pragma once

#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "config/config.hpp"

namespace warmline::cli {

// An entry of a worker's /v1/models.
struct ListedModel {
  std::string name;
  std::vector<std::string> aliases;
  bool is_adapter = false;
  bool operator==(const ListedModel&) const = default;
};

// Names of the same weights are one entry.
[[nodiscard]] std::vector<ListedModel> parse_model_list(std::string_view json);

// The models of `serve --worker URL`, by what the workers list. Thread-safe.
class WorkerModels {
 public:
  explicit WorkerModels(const std::vector<config::Url>& urls);

  // Asks the workers, and returns whether that changed anything. One that does not answer keeps its list. Blocks.
  bool refresh();
  // Sets the config's models, and its default.
  void offer(config::Config& config) const;

 private:
  struct Listing {
    config::Url url;
    std::vector<ListedModel> models;
  };

  mutable std::mutex mutex_;
  std::vector<Listing> listings_;
  // The listed name that "default" stands for, once a worker has answered. Empty: each model goes by its own name.
  std::optional<std::string> default_;
};

}  // namespace warmline::cli
