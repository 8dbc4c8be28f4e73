#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/time.hpp"
#include "config/config.hpp"
#include "workers/launch/devices.hpp"

// Which launched models to load, and which to unload for them. No I/O.
namespace warmline::proxy {

enum class LoadPhase : std::uint8_t {
  unloaded,
  loading,
  loaded,
  unloading,  // it takes no new turns, but still has its place
};

// The memory that a model takes.
struct Footprint {
  std::vector<workers::Gpu> devices;  // that it can use
  std::uint64_t replica_bytes = 0;
  std::size_t replicas = 1;
  std::size_t cards = 1;         // of each replica. The replicas take the devices in turn,
  std::size_t first_device = 0;  // from this one
};

struct LoadState {
  LoadPhase phase = LoadPhase::unloaded;
  bool is_kept = false;  // it makes room for no other
  std::string group;
  Seconds idle_unload{};  // 0: never
  bool can_load = false;
  Footprint footprint;
  std::size_t turns = 0;                // under way
  std::optional<Seconds> wanted_since;  // by the request that has waited longest
  Seconds loaded_at{};
  Seconds last_used{};
  Seconds load_time{};  // that its latest load took
};

struct LoadingPlan {
  struct Load {
    std::size_t model = 0;
    std::size_t first_device = 0;
    bool operator==(const Load&) const = default;
  };

  std::vector<Load> load;
  std::vector<std::size_t> unload;
};

// With no limits, any number of models may be loaded.
[[nodiscard]] LoadingPlan plan_loading(std::vector<LoadState> models, const std::optional<config::Loading>& limits,
                                       Seconds now);

}  // namespace warmline::proxy
