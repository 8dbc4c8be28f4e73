#pragma once

#include "config/config.hpp"
#include "workers/install/hub.hpp"
#include "workers/launch/fit/gauge.hpp"
#include "workers/launch/fit/sizing.hpp"
#include "workers/launch/launch_spec.hpp"

// What a model's settings and files say of its launch, before any device is known.
namespace warmline::workers {

// A projector and a draft are empty if the model has none.
struct LaunchFiles {
  std::filesystem::path model;
  std::filesystem::path projector;
  std::filesystem::path draft;
};

// Those that the config names itself, by a key or in the engine's arguments. They may be names on the hub.
[[nodiscard]] LaunchFiles named_files(const config::Launch& launch);
// Downloads what is missing. Blocks, and throws std::runtime_error.
[[nodiscard]] LaunchFiles obtain_files(const config::Launch& launch, const Progress& progress);
// Nothing while a download is still needed.
[[nodiscard]] std::optional<LaunchFiles> files_at_hand(const config::Launch& launch);

// Throws std::runtime_error unless the file can be served as a model.
void check_weights(const std::filesystem::path& file);

struct LaunchOutline {
  LaunchSpec spec;   // without a binary, a size or GPUs
  std::string kind;  // chat, vision, embedding or reranking; empty: unknown
  Claim claim;       // by an estimate
  Accessories accessories;
};

// For a command, `files` is empty. Throws std::runtime_error.
[[nodiscard]] LaunchOutline outline_launch(const config::Config& config, const std::string& name,
                                           const config::Launch& launch, const LaunchFiles& files);

// An embedder or a reranker that names no group is a helper.
[[nodiscard]] std::string group_of(const config::Launch& launch, std::string_view kind);
// Whether the model is loaded at the start, and stays.
[[nodiscard]] bool is_kept(const config::Launch& launch, const config::Config& config);

[[nodiscard]] std::filesystem::path log_dir_of(const config::Config& config);

}  // namespace warmline::workers
