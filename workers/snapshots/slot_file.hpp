// Finds the tables in a slot file of llama-server.
#pragma once

#include <functional>

#include "workers/snapshots/manifest.hpp"

namespace warmline::workers {

struct SlotFile {
  // Sound for any bytes. What is not understood is cut at fixed offsets, so a misreading costs only sharing.
  Layout layout;
  std::string format;            // its version, and the number and the types of its caches. Empty if none was found
  bool has_every_token = false;  // no window has moved on, and there is no recurrent state
};

// `read` fills a span from an offset, and is only asked for bytes within `size`, which must not be 0.
using ReadAt = std::function<void(std::uint64_t offset, std::span<char> bytes)>;

[[nodiscard]] SlotFile read_slot_file(std::uint64_t size, const ReadAt& read);

}  // namespace warmline::workers
