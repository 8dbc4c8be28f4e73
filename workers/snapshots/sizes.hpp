#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>

namespace warmline::workers {

// Predicts the size of one engine's slot files. A file holds a state of a fixed size, some bytes for each token and,
// on current builds, the slot's checkpoints, each of which is another state.
class SnapshotSizes {
 public:
  // As probed; 0 if unknown. `checkpoints` is the most that a slot can have.
  SnapshotSizes(std::uint64_t state_bytes, std::uint64_t token_bytes, std::size_t checkpoints)
      : state_bytes_(state_bytes), token_bytes_(token_bytes), checkpoints_(checkpoints) {}

  void observe(std::size_t tokens, std::uint64_t bytes);
  // Without checkpoints.
  [[nodiscard]] std::uint64_t least(std::size_t tokens) const;
  // With all of them, or with as much beyond `least` as a recent file had.
  [[nodiscard]] std::uint64_t most(std::size_t tokens) const;

 private:
  struct File {
    std::size_t tokens = 0;
    std::uint64_t bytes = 0;
  };

  std::uint64_t state_bytes_;
  std::uint64_t token_bytes_;
  std::size_t checkpoints_;
  std::deque<File> recent_;
};

}  // namespace warmline::workers
