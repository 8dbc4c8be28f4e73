#include "tests/fuzz/targets.hpp"
#include "workers/host/protocol.hpp"
#include "workers/snapshots/fingerprint.hpp"
#include "workers/snapshots/slot_file.hpp"

namespace warmline::fuzz {

// A slot file, a manifest, a fingerprint or a host's receipt.
void snapshot_bytes(std::string_view input) {
  if (input.empty()) return;
  const auto read = [&](std::uint64_t at, std::span<char> to) {
    promise(at <= input.size() && input.copy(to.data(), to.size(), at) == to.size(), "only the file is read");
  };
  const workers::Layout layout = workers::read_slot_file(input.size(), read).layout;
  promise(layout.is_sound() && layout.bytes == input.size(), "any file is covered once");
  if (const std::optional<workers::Manifest> manifest = workers::Manifest::decode(input)) {
    std::uint64_t bytes = 0;
    for (const workers::Block& block : manifest->layout.blocks()) {
      promise(block.bytes > 0 && block.bytes <= workers::largest_block, "a block fits a buffer");
      bytes += block.bytes;
    }
    promise(bytes == manifest->layout.bytes, "blocks add up to their file");
  }
  promise(workers::are_alike(input, input, 0), "a fingerprint is like itself");
  constexpr std::uint64_t moved_bytes = 10'000'000;
  for (const workers::host::Extent& piece : workers::host::Receipt::decode(std::string(input)).pieces(moved_bytes))
    promise(piece.size > 0 && piece.offset + piece.size <= moved_bytes, "a piece lies in its snapshot");
}

}  // namespace warmline::fuzz
