#pragma once

#include <filesystem>
#include <functional>
#include <optional>

#include "workers/launch/fit/memory_use.hpp"
#include "workers/launch/launch_spec.hpp"

// Has the engine say what a model takes of a GPU, and remembers that.
namespace warmline::workers {

// Estimates of what some builds leave out of their own figure.
struct Accessories {
  MemoryUse projector;
  MemoryUse draft;
};

// Starts the engine at three sizes around the spec's context, and ends it each time before it reads any weights.
// Nothing if it does not tell, or if `cancelled` turns true. Blocks.
[[nodiscard]] std::optional<MemoryUse> measure_memory(LaunchSpec spec, const Accessories& accessories,
                                                      const std::function<bool()>& cancelled);

struct Measured {
  MemoryUse use;
  std::size_t context = 0;  // that was chosen last
};

// There is a file for each model. It holds for one engine, one model file and one set of flags, whatever the size.
[[nodiscard]] std::optional<Measured> recall_measured(const std::filesystem::path& folder, const LaunchSpec& spec);
// A failure only costs the next start some time.
void remember_measured(const std::filesystem::path& folder, const LaunchSpec& spec, const Measured& measured);

}  // namespace warmline::workers
