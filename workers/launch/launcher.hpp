#pragma once

#include <map>
#include <mutex>

#include "config/load.hpp"
#include "workers/install/hub.hpp"
#include "workers/launch/devices.hpp"
#include "workers/launch/launch_spec.hpp"

// From a model's `launch` to what a supervisor is given.
namespace warmline::workers {

// What can be told of a model without starting it.
struct ModelFacts {
  std::string kind;         // chat, vision, embedding or reranking; empty: unknown
  std::size_t context = 0;  // 0: unknown
};

struct LaunchPlan {
  LaunchSpec spec;  // with every GPU that it can use
  ModelFacts facts;
  std::uint64_t replica_bytes = 0;
  std::vector<Gpu> devices;    // without a GPU, just the host's memory
  bool picks_devices = false;  // itself, so it may use any of them
};

// What would keep these models from being launched, such as a missing file. Those that are launched as in `unchanged`
// are passed over.
[[nodiscard]] std::vector<config::Finding> inspect_launches(const config::Config& config,
                                                            const config::Config& unchanged = {});

// It reads files, but downloads nothing.
[[nodiscard]] ModelFacts facts_of(const config::Launch& launch);

[[nodiscard]] std::filesystem::path log_dir_of(const config::Config& config);

// Thread-safe.
class Launcher {
 public:
  // Downloads the model if need be. `progress` is also told 0 and 1 now and then, so that it can stop other waits.
  // Blocks, and throws std::runtime_error.
  [[nodiscard]] LaunchPlan plan(const config::Config& config, const std::string& name, const config::Launch& launch,
                                const Progress& progress);

 private:
  std::vector<Gpu> gpus_of(const LaunchSpec& spec, const Progress& progress);

  std::mutex mutex_;
  std::map<std::string, std::vector<Gpu>> listings_;  // by binary and variables
  std::map<std::string, std::uint64_t> first_free_;   // by GPU: later, warmline's own models have some of it
};

}  // namespace warmline::workers
