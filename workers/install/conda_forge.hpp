#pragma once

#include <filesystem>
#include <string>

#include "workers/install/engine_cache.hpp"

// conda-forge's builds. Its tools verify each package against the channel's index.
namespace warmline::workers::install {

// micromamba, mamba or conda. If the machine has none, micromamba is fetched into the cache.
// Throws std::runtime_error.
[[nodiscard]] std::filesystem::path conda_tool(const EngineCache& cache, const CacheWriter& writer,
                                               const Machine& machine);

// Installs the build of this tag, or with an empty one the newest, in a new folder. Throws std::runtime_error.
[[nodiscard]] StoredBuild install_from_conda_forge(const std::string& tag, Backend backend, const Machine& machine,
                                                   const EngineCache& cache, const CacheWriter& writer);

// As in "llama.cpp-9222-cpu_mkl_h261e0c4_0"; empty if the folder has no such package.
[[nodiscard]] std::string conda_package_in(const std::filesystem::path& folder);

}  // namespace warmline::workers::install
