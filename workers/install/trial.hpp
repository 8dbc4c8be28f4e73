#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "workers/install/build.hpp"
#include "workers/launch/devices.hpp"

// Finds out whether a build of the engine works on this machine, by running it.
namespace warmline::workers::install {

// Starts the engine without a model, and throws std::runtime_error with the cause if that fails. With
// `may_lack_driver`, an engine that lacks only NVIDIA's driver gives nothing instead, as while an image is built.
[[nodiscard]] std::optional<Traits> start_once(const std::filesystem::path& engine, bool may_lack_driver = false);

enum class Verdict : std::uint8_t {
  passed,
  fails_probes,   // it generates, but warmline could not keep every conversation cached on it
  broken,         // it does not generate, or not the right tokens
  unfit_toolkit,  // likewise, because the driver or the card cannot run code from its toolkit
  undecided,      // the trial could not be held, as when the GPU is full
};

struct Trial {
  Verdict verdict = Verdict::passed;
  std::string finding;  // a clause, such as "it generated the right tokens on CUDA0, and passed the probes"

  [[nodiscard]] bool passed() const { return verdict == Verdict::passed; }
};

// Launches the engine as `serve` does, on a tiny made-up model that lies wholly on these GPUs, or with none on the CPU.
// It must generate the right tokens, and pass the probes that a worker gets. Only a temporary folder is written to.
[[nodiscard]] Trial try_engine(const std::filesystem::path& engine, const std::vector<Gpu>& gpus);

// The GPUs that a trial uses: those that have room, or else the one with the most.
[[nodiscard]] std::vector<Gpu> gpus_for_trial(std::vector<Gpu> gpus);

// What to make of an engine that broke off its trial, as `ending` says, after it printed `log`.
[[nodiscard]] Trial judge_failure(const std::string& ending, std::string_view log, const std::vector<Gpu>& gpus);

}  // namespace warmline::workers::install
