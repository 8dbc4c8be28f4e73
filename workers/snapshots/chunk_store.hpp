// Keeps each chunk once, in packs of many, for as long as a snapshot's manifest names it.
#pragma once

#include <bit>
#include <map>
#include <memory>
#include <mutex>
#include <set>

#include <boost/unordered/unordered_flat_map.hpp>

#include "base/time.hpp"
#include "router/store/database.hpp"
#include "workers/snapshots/blocks.hpp"
#include "workers/snapshots/files.hpp"

namespace warmline::workers {

// A pack is on the disk before the database lists it, and the database has forgotten a pack's users before it is
// deleted. So a crash leaves at most files that nothing lists, which the next start removes.
//
// Calls block on the disk. Thread-safe, but `write` and `collect` are for one caller at a time.
class ChunkStore {
 public:
  // Snapshots share chunks only within one domain, which stands for a scope and an identity.
  struct Listed {
    Key domain;
    Manifest manifest;
  };
  using SharedListed = std::shared_ptr<const Listed>;

  // Visits the blocks that are wanted, in order.
  using Source = std::function<void(const std::vector<bool>& wanted, const BlockVisitor& visit)>;

  // A chunk's bytes are not what was written.
  struct Damaged : std::runtime_error {
    Damaged() : std::runtime_error("a chunk has the wrong size or checksum") {}
  };

  // Keeps the latest pack open, so that the kernel reads ahead in it. For one thread.
  class Reader {
   public:
    Reader(ChunkStore& store, Key domain) : store_(store), domain_(domain) {}

    // Throws Damaged, after which the chunk is lost, or std::system_error.
    void read(const ChunkHash& hash, std::span<char> bytes);

   private:
    ChunkStore& store_;
    Key domain_;
    std::uint64_t pack_ = 0;
    Descriptor file_;
  };

  // Loads the packs and the manifests.
  ChunkStore(const SnapshotFiles& files, router::Database& database);

  // From here on the chunks that the manifest shares with others stay. It replaces the snapshot's earlier manifest, and
  // is not stored before `write`.
  void list(Key snapshot, SharedListed listed);
  // Writes the chunks that `lacking` gave for a listed snapshot, and stores it. Throws std::runtime_error.
  void write(Key snapshot, const std::vector<bool>& lacks, const Source& source);
  // Its chunks stay on the disk until the next `collect`.
  void remove(Key snapshot);
  // Deletes the packs that nothing uses, and rewrites those that are mostly dead, and one that has had dead chunks for
  // a day. It leaves no dead chunk in the `purged` domains, or throws std::runtime_error. While the database cannot be
  // written, other packs stay, unless it `needs_room`. Returns the bytes that it wrote.
  std::uint64_t collect(Seconds now, const std::set<Key>& purged = {}, bool needs_room = false);

  [[nodiscard]] SharedListed find(Key snapshot) const;
  [[nodiscard]] std::vector<Key> snapshots() const;
  [[nodiscard]] bool has_pack(Key id) const;
  // By block: whether its chunk has yet to be written. Of equal blocks, only the first is. It refreshes the times of
  // the packs that have the others, so that other deployments spare them.
  [[nodiscard]] std::vector<bool> lacking(const Listed& listed) const;
  // The snapshots that have lost a chunk.
  [[nodiscard]] std::vector<Key> broken() const;

  struct Size {
    std::uint64_t bytes = 0;            // of the packs
    std::uint64_t collected_bytes = 0;  // as they will be after a `collect`
    std::size_t snapshots = 0;
  };
  [[nodiscard]] Size size() const;

 private:
  struct Pack {
    Key id;
    Key domain;
    std::uint64_t bytes = 0;
    std::uint64_t live_bytes = 0;
    std::optional<Seconds> dead_since;
    bool has_copies = false;     // chunks of it that are in use count in a later pack
    bool was_rewritten = false;  // so a crash still needs it, until the database lists the new pack

    [[nodiscard]] bool is_mostly_dead() const { return live_bytes * 2 <= bytes; }
  };
  // As a pack's table lists a chunk.
  struct Packed {
    ChunkHash hash{};
    std::uint64_t bytes = 0;
    std::uint64_t checksum = 0;
  };
  struct Chunk {
    std::uint64_t pack = 0;  // its number. 0: it has yet to be written, or is lost
    std::uint64_t checksum = 0;
    std::uint32_t offset = 0;
    std::uint32_t bytes = 0;
    std::uint32_t users = 0;
  };
  struct Name {
    Key domain;
    ChunkHash hash{};

    bool operator==(const Name&) const = default;
    friend std::size_t hash_value(const Name& name) {
      return std::bit_cast<std::array<std::size_t, 4>>(name.hash)[0] ^ name.domain.low;
    }
  };
  class PackWriter;

  void enter(std::uint64_t number, Pack pack, std::span<const Packed> table);
  std::uint64_t rewrite(std::uint64_t number, const Pack& pack);
  // These need the lock.
  void unlist(Key snapshot);
  void unplace(Chunk& chunk);
  [[nodiscard]] Chunk chunk_at(const Name& name) const;

  const SnapshotFiles& files_;
  router::Database& database_;
  mutable std::mutex mutex_;
  std::map<Key, SharedListed> listed_;
  std::set<Key> unwritten_;              // of those
  std::map<std::uint64_t, Pack> packs_;  // by their numbers, which rise
  std::uint64_t last_pack_ = 0;
  boost::unordered_flat_map<Name, Chunk> chunks_;
};

// Of the blocks that are marked as true.
[[nodiscard]] std::uint64_t bytes_of(const Layout& layout, const std::vector<bool>& marked);

}  // namespace warmline::workers
