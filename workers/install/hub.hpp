#pragma once

#include <filesystem>
#include <functional>
#include <optional>

#include "config/hub_model.hpp"

// Models from the Hugging Face hub, in the cache that its own tools use.
namespace warmline::workers {

struct ModelPaths {
  std::filesystem::path model;
  std::filesystem::path projector;  // empty: it has none
};

// Is told the share that has arrived, and returns whether to go on.
using Progress = std::function<bool(double share)>;

// What the cache has of it, if that is every part of the model.
[[nodiscard]] std::optional<ModelPaths> cached_model(const config::HubModel& model);

// Downloads what the cache lacks. A cached model is never replaced by a newer one, since its snapshots would not fit.
// Blocks, and throws std::runtime_error.
[[nodiscard]] ModelPaths fetch_model(const config::HubModel& model, bool wants_projector, const Progress& progress);

}  // namespace warmline::workers
