#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

namespace warmline::workers {

// One deployment's files in a folder that engines and other deployments share. Thread-safe; calls block on the disk.
// Names are bare file names, as engines want them. A key is 32 lowercase hex digits.
class SnapshotFiles {
 public:
  struct Published {
    std::uint64_t bytes = 0;
    std::uint64_t checksum = 0;
    bool operator==(const Published&) const = default;
  };

  // `deployment` is 8 lowercase hex digits. Creates the folder, private if new. Throws std::runtime_error.
  SnapshotFiles(std::filesystem::path dir, std::string deployment);

  [[nodiscard]] std::string staging_name() const;  // a new one on each call, for an engine to save to
  [[nodiscard]] std::string file_name(std::string_view key_hex) const;

  // Gives a whole staging file its final name. On failure, removes it and throws std::runtime_error.
  Published publish(const std::string& staging, std::string_view key_hex, std::uint64_t expected_bytes) const;

  enum class State : std::uint8_t { good, damaged, missing, unreadable };
  // Reads the whole file. Only another size or checksum is damage. A good one has its modification time refreshed, so
  // that other deployments spare it.
  [[nodiscard]] State verify(std::string_view key_hex, Published expected) const;

  // For a file that moves between hosts in pieces. The second makes the staging file, or adds to it. They throw
  // std::runtime_error.
  [[nodiscard]] std::string read(std::string_view key_hex, std::uint64_t offset, std::size_t size) const;
  void write(const std::string& staging, std::uint64_t offset, std::string_view bytes) const;

  [[nodiscard]] bool exists(const std::string& name) const;
  [[nodiscard]] std::optional<std::uint64_t> size_of(std::string_view key_hex) const;
  void remove(const std::string& name) const noexcept;  // ignores a name that warmline does not make
  [[nodiscard]] std::uint64_t free_bytes() const;       // 0 if unknown

  // For start-up, before any save. Removes this deployment's staging files and unindexed snapshots, and files of other
  // deployments that are older than `foreign_ttl`. Touches no other name, link or folder. Returns the number removed.
  std::size_t sweep(const std::function<bool(std::string_view key_hex)>& is_indexed,
                    std::chrono::seconds foreign_ttl) const;

 private:
  std::filesystem::path dir_;
  std::string deployment_;
};

}  // namespace warmline::workers
