// The two ends of a snapshot's move between hosts. An offset is into its blocks, laid end to end.
#pragma once

#include "workers/snapshots/manager.hpp"

namespace warmline::workers {

// Blocks, and throws std::runtime_error.
[[nodiscard]] std::string read_piece(ChunkStore& chunks, Key snapshot, std::uint64_t offset, std::uint64_t size);

// Takes in the chunks that the store lacks. Calls block, and throw std::runtime_error. Thread-safe.
class Arriving {
 public:
  Arriving(SnapshotManager& manager, router::Snapshot offered, Manifest manifest);

  [[nodiscard]] std::string name() const { return file_->name(); }
  // The offsets and sizes of what need not be sent, in order.
  [[nodiscard]] std::vector<std::pair<std::uint64_t, std::uint64_t>> held() const;
  void write(std::uint64_t offset, std::string_view piece) const { write_at(opened_, offset, piece); }
  // Keeps the snapshot if every chunk that was lacking has come, with its hash.
  void finish() const;
  void give_up() const noexcept { file_->remove(); }

  const router::Snapshot snapshot;

 private:
  SnapshotStore& store_;
  Manifest manifest_;
  std::vector<bool> lacking_;
  SharedFile file_;  // with holes for the rest
  Descriptor opened_;
};

}  // namespace warmline::workers
