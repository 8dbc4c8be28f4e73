// The chunks that this host has put in the remote tier or has seen there, so that it does not send them again.
#pragma once

#include <functional>
#include <map>
#include <mutex>

#include <boost/unordered/unordered_flat_map.hpp>

#include "router/store/database.hpp"
#include "workers/remote/entry.hpp"

namespace warmline::workers::remote {

// It outlasts a restart, and forgets the packs that were used longest ago. Another host may have deleted any pack
// since it was checked. Thread-safe.
class KnownChunks {
 public:
  struct Place {
    Pack pack;
    std::uint32_t offset = 0;
    Seconds checked{};  // when the pack was last seen to be there
  };
  using Table = std::vector<std::pair<ChunkHash, std::uint32_t>>;  // with their offsets

  explicit KnownChunks(router::Database& database, std::size_t most_chunks = 500'000);

  [[nodiscard]] std::vector<std::optional<Place>> find(const std::string& space, std::span<const ChunkHash> hashes,
                                                       Seconds now);
  // The table may have only some of the pack's chunks.
  void add(const std::string& space, const Pack& pack, const Table& table, Seconds now);
  void note_checked(Key pack, Seconds now);
  void forget(Key pack);
  void forget_if(const std::function<bool(const std::string& space, Seconds used)>& is_unwanted);

 private:
  // Half of a hash is enough, since a chunk opens only under the whole.
  struct Packed {
    Key chunk;
    std::uint64_t offset = 0;
  };
  struct Known {
    std::string space;
    Pack pack;
    std::vector<Packed> table;
    Seconds used{};
    Seconds checked{};
  };
  struct Holder {
    Known* known = nullptr;
    std::uint32_t offset = 0;
  };

  // These need the lock.
  void enter(Known& known, Packed packed);
  void remove(Key pack);

  router::Database& database_;
  std::size_t most_chunks_;
  std::mutex mutex_;
  std::map<Key, Known> packs_;
  boost::unordered_flat_map<Key, Holder, KeyHash> chunks_;
  std::size_t count_ = 0;  // of the rows of all tables
};

}  // namespace warmline::workers::remote
