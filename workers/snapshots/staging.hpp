// Where an engine's whole file lies on its way into the store or out of it.
#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <mutex>

#include "base/pool.hpp"
#include "workers/snapshots/files.hpp"

namespace warmline::workers {

enum class Place : std::uint8_t { memory, disk };

class Staging;

// An engine knows it by a name in the snapshot folder. For a file in memory, that name is a link. Thread-safe.
class StagedFile {
 public:
  StagedFile(Staging& staging, Place place, std::uint64_t bytes);
  StagedFile(const StagedFile&) = delete;
  StagedFile& operator=(const StagedFile&) = delete;
  ~StagedFile();

  [[nodiscard]] std::string name() const { return link_.filename(); }
  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  [[nodiscard]] Place place() const { return place_; }

  // Makes the file, for warmline's user alone. Throws std::system_error.
  [[nodiscard]] Descriptor create() const { return open_plain(path_, O_WRONLY | O_CREAT | O_EXCL); }
  // Corrects what it counts against the memory, once its size is known.
  void set_size(std::uint64_t bytes);
  void remove() const noexcept;

 private:
  Staging& staging_;
  Place place_;
  std::filesystem::path link_;
  std::filesystem::path path_;
  std::atomic<std::uint64_t> bytes_;
};

// Its last owner leaves the removal to the pool, since freeing gigabytes takes a while.
using SharedFile = std::shared_ptr<StagedFile>;

// Thread-safe.
class Staging {
 public:
  // Removes the files that a crash has left in memory. `memory_dir` is made when it is needed.
  Staging(const SnapshotFiles& disk, SnapshotFiles memory, std::uint64_t max_memory, Pool& pool);

  // Both give a name that has no file yet. The first gives null unless there is room for `bytes`, and for `spare` more.
  [[nodiscard]] SharedFile in_memory(std::uint64_t bytes, std::uint64_t spare = 0);
  [[nodiscard]] SharedFile on_disk(std::uint64_t bytes);

  // The most that the files in memory may take.
  [[nodiscard]] std::uint64_t max_memory() const;
  [[nodiscard]] std::uint64_t bytes_in(Place place) const { return bytes_.at(static_cast<std::size_t>(place)); }

  // The user's own folder in /dev/shm.
  [[nodiscard]] static std::filesystem::path memory_dir();

 private:
  friend class StagedFile;

  [[nodiscard]] SharedFile share(std::unique_ptr<StagedFile> file);

  const SnapshotFiles& disk_;
  SnapshotFiles memory_;
  std::uint64_t max_memory_;
  Pool& pool_;
  std::mutex mutex_;
  std::array<std::atomic<std::uint64_t>, 2> bytes_{};  // by place
};

}  // namespace warmline::workers
