#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "workers/install/engine_cache.hpp"
#include "workers/install/github.hpp"

// Gets a build of the engine from its makers, from conda-forge or from source. Failures are std::runtime_error.
namespace warmline::workers::install {

struct MakersRelease {
  Release archives;
  std::string name;  // "v1.0.0", if that led to the archives
};

// The newest release if `version` is empty. A numbered release has no archives, but names the build that has them.
[[nodiscard]] MakersRelease resolve_release(const std::string& version, const std::filesystem::path& work);

[[nodiscard]] Build makers_build(const MakersRelease& release, Backend backend,
                                 const std::vector<RemoteFile>& archives);

void unpack_archives(const std::vector<RemoteFile>& archives, const std::filesystem::path& folder,
                     const std::filesystem::path& work);

// micromamba, mamba or conda. If the machine has none, micromamba is fetched from conda-forge into the cache.
[[nodiscard]] std::filesystem::path conda_tool(const Machine& machine, const CacheWriter& writer);

// Installs the build of this tag, or without a tag the newest, in a new folder. The tool verifies each package.
[[nodiscard]] StoredBuild install_from_conda_forge(const std::string& tag, Backend backend, const Machine& machine,
                                                   const CacheWriter& writer);

// As in "llama.cpp-9222-cpu_mkl_h261e0c4_0"; empty if the folder has no such package.
[[nodiscard]] std::string conda_package_in(const std::filesystem::path& folder);

// Compiles llama-server for this very machine, and puts it in a new folder. `source` is a folder, which needs no
// network, or else a tag or "latest".
[[nodiscard]] StoredBuild install_from_source(const std::string& source, Backend backend, const Machine& machine,
                                              const CacheWriter& writer);

}  // namespace warmline::workers::install
