#pragma once

#include <filesystem>

#include "workers/install/plan.hpp"

// Installs llama-server in warmline's cache, for `warmline engine install` and a first `warmline serve`.
namespace warmline::workers::install {

// Sees to it that the cache has the engine asked for, and returns its path, which is the same for every build.
// Progress and warnings go to stderr. Throws std::runtime_error, and the engine in use is then as it was.
[[nodiscard]] std::filesystem::path install_engine(const InstallRequest& request,
                                                   const std::filesystem::path& cache_root);

// The path of micromamba, mamba or conda, which is fetched if need be. Throws std::runtime_error.
[[nodiscard]] std::filesystem::path install_conda_tool(const std::filesystem::path& cache_root);

}  // namespace warmline::workers::install
