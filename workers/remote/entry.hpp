// The object in which the remote tier keeps a conversation: its copy, and where its snapshot's chunks lie.
#pragma once

#include <vector>

#include "base/time.hpp"
#include "workers/remote/sealer.hpp"
#include "workers/snapshots/manifest.hpp"

namespace warmline::workers::remote {

// An object of sealed chunks, laid end to end. It is written once.
struct Pack {
  Key id;
  std::uint64_t bytes = 0;
  Seconds written{};
};

// The start of an entry, which is all that a sweep reads.
struct Summary {
  struct Use {
    Pack pack;
    std::uint64_t bytes = 0;  // of the pack, that the snapshot has
  };

  // How many of an entry's first bytes hold it. `start` needs only eight.
  [[nodiscard]] static std::uint64_t length(std::string_view start);
  // Nothing unless the bytes start the entry of this name.
  static std::optional<Summary> open(const Sealer& sealer, const std::string& name, std::string_view bytes);

  Seconds used{};
  std::string alias;  // empty: it has none
  std::vector<Use> packs;
};

struct Entry {
  struct Spot {
    std::uint32_t pack = 0;  // in the summary
    std::uint32_t offset = 0;
  };

  static constexpr std::uint64_t largest = std::uint64_t{256} << 20U;  // bytes

  // Nothing unless the bytes are the entry of this name.
  static std::optional<Entry> open(const Sealer& sealer, const std::string& name, std::string_view bytes);
  [[nodiscard]] std::string seal(const Sealer& sealer) const;

  std::string name;
  Summary summary;
  std::string copy;         // as it moves between hosts
  std::vector<Spot> spots;  // one for each block of its snapshot
};

// What a chunk is sealed as. It opens only as those bytes of that tenant's.
[[nodiscard]] std::string chunk_context(std::string_view space, const ChunkHash& hash);

}  // namespace warmline::workers::remote
