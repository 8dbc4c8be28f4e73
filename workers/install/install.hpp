#pragma once

#include <filesystem>
#include <string>

#include "workers/install/plan.hpp"

// Installs llama-server in warmline's cache, for `warmline engine install` and a first `warmline serve`.
namespace warmline::workers::install {

// Sees to it that the cache has the engine asked for, and that it works. Returns its path, which is the same for every
// build. Progress and warnings go to stderr. Throws std::runtime_error, and the engine in use is then as it was.
[[nodiscard]] std::filesystem::path install_engine(const InstallRequest& request,
                                                   const std::filesystem::path& cache_root);

// Gives any llama-server the trial that a build gets before it is installed. Returns a line on what it did, or throws
// that as std::runtime_error if it failed.
[[nodiscard]] std::string check_engine(const std::filesystem::path& engine);

// The path of micromamba, mamba or conda, which is fetched if need be. Throws std::runtime_error.
[[nodiscard]] std::filesystem::path install_conda_tool(const std::filesystem::path& cache_root);

}  // namespace warmline::workers::install
