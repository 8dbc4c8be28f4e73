#pragma once

#include <map>
#include <mutex>

#include "config/load.hpp"
#include "workers/launch/fit/outline.hpp"

// From a model's `launch` to what a supervisor is given.
namespace warmline::workers {

// What can be told of a model without starting it.
struct ModelFacts {
  std::string kind;         // chat, vision, embedding or reranking; empty: unknown
  std::size_t context = 0;  // 0: unknown
  std::size_t slots = 0;    // of a launched replica; 0: unknown
};

struct LaunchPlan {
  LaunchSpec spec;  // with every GPU that it can use
  ModelFacts facts;
  std::uint64_t replica_bytes = 0;
  std::vector<Gpu> devices;  // without a GPU, just the host's memory
};

// What would keep these models from being launched, such as a missing file. Those that are launched as in `unchanged`
// are passed over.
[[nodiscard]] std::vector<config::Finding> inspect_launches(const config::Config& config,
                                                            const config::Config& unchanged = {});

// It reads files, but downloads nothing.
[[nodiscard]] ModelFacts facts_of(const config::Config& config, const std::string& name, const config::Launch& launch);

// Thread-safe.
class Launcher {
 public:
  // Downloads the model if need be, and chooses its size. `progress` is also told 0 and 1 now and then, so that it can
  // stop other waits. Blocks, and throws std::runtime_error.
  [[nodiscard]] LaunchPlan plan(const config::Config& config, const std::string& name, const config::Launch& launch,
                                const Progress& progress);

 private:
  // What a model was last found to take.
  struct Noted {
    config::Launch launch;
    std::string kind;
    Claim claim;

    // With what a reload can change while the model stays loaded.
    [[nodiscard]] Claim within(const config::Config& config, const config::Launch& now, bool is_host_memory) const;
  };

  void note_claim(const std::string& name, Noted noted);
  std::vector<Claim> other_claims(const config::Config& config, const LaunchSpec& spec);
  // None for a model that runs on the CPU.
  std::vector<Gpu> devices_of(const config::Config& config, const config::Launch& launch, const LaunchSpec& spec,
                              const Progress& progress);
  std::vector<Gpu> listed_gpus(const LaunchSpec& spec, const Progress& progress);

  std::mutex mutex_;
  std::map<std::string, std::vector<Gpu>> listings_;  // by binary and variables
  std::map<std::string, std::uint64_t> first_free_;   // by GPU: later, warmline's own models have some of it

  std::mutex claims_mutex_;
  std::map<std::string, Noted> claims_;  // by model
};

}  // namespace warmline::workers
