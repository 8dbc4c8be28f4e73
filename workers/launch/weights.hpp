#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/time.hpp"

namespace warmline::workers {

// One version of a file.
struct StampedFile {
  std::filesystem::path path;
  std::string stamp;  // changes with any write, since no program can set a file's change time
  std::uint64_t bytes = 0;
  Seconds changed{};

  // Nothing unless it is a plain file that can be read.
  static std::optional<StampedFile> of(const std::filesystem::path& path);
  [[nodiscard]] bool is_unchanged() const;
};

// What an engine's KV cache depends on, beyond what the engine tells.
struct Weights {
  std::vector<StampedFile> files;  // the model's parts first. None: what the engine has loaded cannot be read
  std::string settings;            // without paths, so that they are equal on another host
  std::string local_settings;      // that another host's engine need not share to restore a snapshot
  bool has_projector = false;      // among the files
  bool has_all_flags = false;      // that the engine was given

  // Takes in those of an engine's arguments that may change its KV, and the files that they name. `find` gives the
  // path at which this process sees a file.
  void add_flags(std::span<const std::string> args, const std::function<std::filesystem::path(std::string_view)>& find);
};

// Such a model rotates its keys otherwise once its context is larger than the one that it was first trained for.
[[nodiscard]] bool uses_long_rope(const Weights& weights, std::size_t context);

// What is known of an engine that warmline did not give its files.
struct Attached {
  std::string model;  // these paths are as the engine tells them
  std::vector<std::string> adapters;
  std::filesystem::path model_file;  // as the config has it; may be empty
  std::uint16_t local_port = 0;      // 0: it is not on loopback, so a file of the same name here may be another
  bool is_router = false;
};

// Blocks on the disk.
Weights attached_weights(const Attached& attached);

}  // namespace warmline::workers
