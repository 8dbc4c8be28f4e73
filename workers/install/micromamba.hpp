#pragma once

#include <filesystem>

#include "workers/calls/download.hpp"
#include "workers/install/machine.hpp"

// micromamba as conda-forge serves it, for a machine that has no conda tool. Failures are std::runtime_error.
namespace warmline::workers::install {

// The package for this machine, on conda-forge or on the mirror in $CONDA_CHANNEL_ALIAS. Its digest is fixed in this
// program, so a mirror need not be trusted.
[[nodiscard]] RemoteFile micromamba_package(const Machine& machine);

// Takes the program out of that package into a folder beside it, and returns its path.
[[nodiscard]] std::filesystem::path unpack_micromamba(const std::filesystem::path& package);

}  // namespace warmline::workers::install
