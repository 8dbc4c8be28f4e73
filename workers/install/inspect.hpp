#pragma once

#include <filesystem>
#include <optional>

#include "workers/install/build.hpp"

// Asks the machine and an engine what they are.
namespace warmline::workers::install {

// Throws std::runtime_error if there is no uname.
[[nodiscard]] Machine inspect_machine();

// Starts the engine, without a model. Throws std::runtime_error with the cause if it does not start.
// With `may_lack_driver`, an engine that lacks only NVIDIA's driver gives nothing instead, as while an image is built.
[[nodiscard]] std::optional<Traits> start_once(const std::filesystem::path& engine, bool may_lack_driver = false);

[[nodiscard]] bool lists_gpu(const std::filesystem::path& engine);

}  // namespace warmline::workers::install
