#pragma once

#include <filesystem>

#include <sys/stat.h>

#include "base/descriptor.hpp"

namespace warmline {

// A new folder is for its owner alone; one that exists keeps its mode. Throws std::system_error.
inline void create_private_dir(const std::filesystem::path& dir) {
  const auto leaf = dir.has_filename() ? dir : dir.parent_path();
  if (leaf.has_parent_path()) std::filesystem::create_directories(leaf.parent_path());
  if (::mkdir(leaf.c_str(), S_IRWXU) == 0) return;
  if (errno != EEXIST || !std::filesystem::is_directory(leaf)) throw_errno("cannot create the folder " + leaf.string());
}

}  // namespace warmline
