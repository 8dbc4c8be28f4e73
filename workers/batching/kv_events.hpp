#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "router/caches/block_index.hpp"

namespace warmline::workers::batching {

// Turns the numbered batches of one rank's publisher into events for a BlockIndex. It does no I/O.
class KvEventStream {
 public:
  using Events = std::vector<router::KvEvent>;

  // The number of the first batch that has not been taken.
  [[nodiscard]] std::uint64_t next() const { return next_; }
  // Call it first for a batch that was published, not replayed. Numbers start again when the engine does.
  void note_published(std::uint64_t number);
  // Gives nothing for a repeated batch. A batch that is out of order or cannot be read counts as a gap.
  Events take(std::uint64_t number, std::string_view bytes);

 private:
  std::uint64_t next_ = 0;
  std::optional<std::uint64_t> last_published_;
  std::optional<std::size_t> group_;  // of the layers that are followed, where a model has several kinds
};

}  // namespace warmline::workers::batching
