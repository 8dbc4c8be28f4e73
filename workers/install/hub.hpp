#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string_view>
#include <vector>

#include "config/hub_model.hpp"
#include "workers/calls/download.hpp"

// Models from the Hugging Face hub, in the cache that its own tools use.
namespace warmline::workers {

struct ModelPaths {
  std::filesystem::path model;
  std::filesystem::path projector;  // empty: it has none
};

// Is told the share that has arrived, and returns whether to go on.
using Progress = std::function<bool(double share)>;

// The GGUF files on one page of the tree API, without their URLs. A name is a path within the repository, and safe to
// join to a folder. A digest is empty if the hub gives none. Throws std::runtime_error.
[[nodiscard]] std::vector<RemoteFile> parse_hub_tree(std::string_view json);

// The cache's copy of the model, if that has every part.
[[nodiscard]] std::optional<ModelPaths> cached_model(const config::HubModel& model);

// Returns once the hub has shown that it would give the model, and that the disk has room. It asks nothing if the cache
// has the model. Blocks, and throws std::runtime_error.
void check_available(const config::HubModel& model);

// Downloads what the cache lacks, and waits out some minutes of an outage. A cached model is never replaced by a newer
// version, since its snapshots would not fit. Blocks, and throws std::runtime_error.
[[nodiscard]] ModelPaths fetch_model(const config::HubModel& model, bool wants_projector, const Progress& progress);

// The same three for a draft: the repository's draft head, or its model if it has none.
[[nodiscard]] std::optional<std::filesystem::path> cached_draft(const config::HubModel& draft);
void check_draft_available(const config::HubModel& draft);
[[nodiscard]] std::filesystem::path fetch_draft(const config::HubModel& draft, const Progress& progress);

}  // namespace warmline::workers
