#include "workers/snapshots/sizes.hpp"

#include <algorithm>

namespace warmline::workers {

void SnapshotSizes::observe(std::size_t tokens, std::uint64_t bytes) {
  constexpr std::size_t remembered_files = 32;
  // Layers with a sliding window stop growing, so a long prompt can take less for each token than a short one.
  const std::uint64_t each = (bytes - std::min(bytes, state_bytes_)) / std::max<std::size_t>(tokens, 1);
  if (token_bytes_ == 0 || each < token_bytes_) token_bytes_ = each;
  recent_.push_back({tokens, bytes});
  if (recent_.size() > remembered_files) recent_.pop_front();
}

std::uint64_t SnapshotSizes::least(std::size_t tokens) const { return state_bytes_ + (token_bytes_ * tokens); }

std::uint64_t SnapshotSizes::most(std::size_t tokens) const {
  std::uint64_t extra = state_bytes_ * checkpoints_;
  for (const File& file : recent_) extra = std::max(extra, file.bytes - std::min(file.bytes, least(file.tokens)));
  return least(tokens) + extra;
}

}  // namespace warmline::workers
