#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "workers/launch/weights.hpp"

namespace warmline::workers {

struct LaunchSpec {
  std::filesystem::path binary;  // resolved with find_engine
  std::filesystem::path model;
  std::filesystem::path snapshot_dir;  // empty: no snapshots
  std::filesystem::path log_dir;
  std::string name;
  std::size_t replicas = 1;
  std::size_t slots = 1;
  std::size_t context = 0;  // tokens per slot
  std::vector<std::string> args;
  bool has_tenants = false;
  std::filesystem::path system_config = "/etc/llama.cpp/config.ini";  // which current builds read unasked
  std::vector<std::string> env;                                       // each as "NAME=value"
  std::vector<std::string> gpus;                                      // that the replicas take in turn
  std::size_t cards = 1;                                              // of those, for each replica
  std::uint64_t token_bytes = 0;     // that a shorter context saves for each token; 0: the context must stay as it is
  std::vector<std::string> command;  // of another engine, in place of the binary, the model and the arguments
  std::chrono::milliseconds patience = std::chrono::minutes(1);  // an engine that answers nothing for so long is killed
  std::optional<std::chrono::milliseconds> stop_timeout;  // from SIGTERM to SIGKILL; unset: what its engine needs
};

// The `engine` of a launched worker.
inline constexpr const char* launched_engine = "llama";

// The checkpoints that llama-server keeps for each slot, unless it is told otherwise.
inline constexpr std::size_t default_checkpoints = 32;

// A variable of the environment; empty if it is not set.
[[nodiscard]] std::string variable(const char* name);

// The executable file at this path, or for a bare name the first on PATH.
[[nodiscard]] std::optional<std::filesystem::path> find_program(const std::filesystem::path& name);

// Where the bundled engine is kept: $WARMLINE_CACHE, or warmline in the user's cache folder.
[[nodiscard]] std::filesystem::path cache_dir();

[[nodiscard]] std::filesystem::path bundled_engine();

// The configured path or PATH name. If that is empty: the bundled engine, else llama-server on PATH.
// Throws std::runtime_error that says how to get one.
[[nodiscard]] std::filesystem::path find_engine(const std::filesystem::path& configured);

// A digest of what decides whether a saved state fits: the arguments, the variables, and the path, size and
// modification time of the binary, of each part of the model and of each file that an argument names.
[[nodiscard]] std::string launch_identity(const LaunchSpec& spec);

// The model's parts and each file that an argument names, as they are now.
[[nodiscard]] Weights launched_weights(const LaunchSpec& spec);

// As launch_identity, but it also changes when a file is replaced by one of the same size and modification time.
[[nodiscard]] std::string strict_identity(const LaunchSpec& spec);

}  // namespace warmline::workers
