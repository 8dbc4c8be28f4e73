// Names one deployment's files in a folder that engines and other deployments share.
#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "base/descriptor.hpp"
#include "transcript/keys/key.hpp"

namespace warmline::workers {

// Thread-safe; calls block on the disk.
class SnapshotFiles {
 public:
  enum class Kind : std::uint8_t {
    pack,
    staged,  // an engine's whole file, or a link to one in memory
    whole,   // a snapshot of format 1
  };

  // It does not touch the folder.
  SnapshotFiles(std::filesystem::path dir, const Hasher& hasher)
      : dir_(std::move(dir)), deployment_(hasher("deployment").hex().substr(0, 8)) {}

  [[nodiscard]] const std::filesystem::path& dir() const { return dir_; }
  [[nodiscard]] std::filesystem::path path(Kind kind, Key id) const;
  [[nodiscard]] std::uint64_t free_bytes() const;  // 0 if unknown

  // For start-up. Removes this deployment's files unless they are wanted, and files of other deployments that are older
  // than `foreign_ttl`. Touches no other name. Returns the number removed.
  std::size_t sweep(const std::function<bool(Kind, Key)>& is_wanted, std::chrono::seconds foreign_ttl) const;

 private:
  std::filesystem::path dir_;
  std::string deployment_;
};

[[nodiscard]] Key random_key();
// Others write to the folder too, so this follows no link and waits on no pipe. Throws std::system_error.
[[nodiscard]] Descriptor open_plain(const std::filesystem::path& file, int flags);
// Nothing unless it is a plain file.
[[nodiscard]] std::optional<std::uint64_t> plain_size(const std::filesystem::path& file);

}  // namespace warmline::workers
