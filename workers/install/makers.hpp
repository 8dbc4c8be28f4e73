#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "workers/install/build.hpp"
#include "workers/install/release.hpp"

// The builds that llama.cpp's makers publish. All of these throw std::runtime_error.
namespace warmline::workers::install {

struct MakersRelease {
  Release archives;
  std::string name;  // "v1.0.0", if that led to the archives
};

// The newest release if `version` is empty. A numbered release has no archives, but names the build that has them.
[[nodiscard]] MakersRelease resolve_release(const std::string& version, const std::filesystem::path& work);

[[nodiscard]] Build makers_build(const MakersRelease& release, Backend backend, const std::vector<Asset>& archives);

void unpack_archives(const std::vector<Asset>& archives, const std::filesystem::path& folder,
                     const std::filesystem::path& work);

}  // namespace warmline::workers::install
