#include "workers/snapshots/chunk_store.hpp"

#include <algorithm>

#include <fmt/format.h>
#include <sys/stat.h>
#include <xxhash.h>

#include "base/clock.hpp"
#include "router/store/codec.hpp"

namespace warmline::workers {
namespace {

using Kind = SnapshotFiles::Kind;

// The live half of a pack must fit into what is kept free on a full disk.
constexpr std::uint64_t largest_pack = std::uint64_t{64} << 20U;
constexpr Seconds longest_dead = std::chrono::hours(24);
constexpr auto sync_patience = std::chrono::seconds(20);
constexpr std::string_view packs_table = "pack/";
constexpr std::string_view manifests_table = "manifest/";

std::string pack_key(std::uint64_t number) { return fmt::format("{}{:016x}", packs_table, number); }
std::string manifest_key(Key snapshot) { return std::string(manifests_table) + snapshot.hex(); }

}  // namespace

// Fills one pack after another. A pack that was not finished is removed.
class ChunkStore::PackWriter {
 public:
  PackWriter(ChunkStore& store, Key domain) : store_(store), pack_{.domain = domain} {}
  PackWriter(const PackWriter&) = delete;
  PackWriter& operator=(const PackWriter&) = delete;
  ~PackWriter() {
    if (file_) ::unlink(store_.files_.path(Kind::pack, pack_.id).c_str());
  }

  void add(const ChunkHash& hash, std::string_view bytes) {
    if (pack_.bytes + bytes.size() > largest_pack) finish();
    if (!file_) {
      pack_.id = random_key();
      file_ = open_plain(store_.files_.path(Kind::pack, pack_.id), O_WRONLY | O_CREAT | O_EXCL);
    }
    write_at(file_, pack_.bytes, bytes);
    pack_.bytes += bytes.size();
    table_.push_back({hash, bytes.size(), XXH3_64bits(bytes.data(), bytes.size())});
  }

  // Later snapshots will count on these chunks without reading them, so a power cut must not tear them.
  void finish() {
    if (!file_) return;
    if (::fsync(file_.get()) != 0) throw_errno("cannot write a snapshot");
    file_ = Descriptor();
    const std::uint64_t number = ++store_.last_pack_;
    store_.database_.put(pack_key(number),
                         router::Encoder()(number, pack_.id, pack_.domain, table_, unix_now()).take());
    store_.enter(number, std::exchange(pack_, {.domain = pack_.domain}), std::exchange(table_, {}));
  }

 private:
  ChunkStore& store_;
  Pack pack_;
  Descriptor file_;
  std::vector<Packed> table_;
};

ChunkStore::ChunkStore(const SnapshotFiles& files, router::Database& database) : files_(files), database_(database) {
  database.scan(manifests_table, [&](std::string_view key, std::string_view value) {
    Key snapshot;
    Key domain;
    std::string_view encoded;
    auto manifest = router::Decoder(value)(snapshot, domain, encoded) ? Manifest::decode(encoded) : std::nullopt;
    manifest ? list(snapshot, std::make_shared<const Listed>(Listed{domain, std::move(*manifest)}))
             : database.erase(key);
    return true;
  });
  unwritten_.clear();
  database.scan(packs_table, [&](std::string_view key, std::string_view value) {
    std::uint64_t number = 0;
    Pack pack;
    std::vector<Packed> table;
    Seconds written{};
    if (!router::Decoder(value)(number, pack.id, pack.domain, table, written)) {
      database.erase(key);
      return true;
    }
    enter(number, pack, table);
    // How long its chunks have been dead is not stored, and restarts must not keep them for ever.
    if (Pack& entered = packs_.at(number); entered.live_bytes < entered.bytes) entered.dead_since = written;
    last_pack_ = std::max(last_pack_, number);
    return true;
  });
}

// A chunk that is in two packs counts in the later, unless that one's file is missing.
void ChunkStore::enter(std::uint64_t number, Pack pack, std::span<const Packed> table) {
  const bool is_present = plain_size(files_.path(Kind::pack, pack.id)).has_value();
  const std::scoped_lock lock(mutex_);
  pack.bytes = 0;
  Pack& entered = packs_[number] = pack;
  for (const Packed& packed : table) {
    const auto offset = static_cast<std::uint32_t>(std::exchange(entered.bytes, entered.bytes + packed.bytes));
    const auto found = chunks_.find({pack.domain, packed.hash});
    if (found == chunks_.end() || (found->second.pack != 0 && !is_present)) continue;
    if (found->second.pack != 0) packs_.at(found->second.pack).has_copies = true;
    unplace(found->second);
    found->second = {number, packed.checksum, offset, static_cast<std::uint32_t>(packed.bytes), found->second.users};
    entered.live_bytes += packed.bytes;
  }
}

void ChunkStore::unplace(Chunk& chunk) {
  if (chunk.pack != 0) packs_.at(std::exchange(chunk.pack, 0)).live_bytes -= chunk.bytes;
}

ChunkStore::Chunk ChunkStore::chunk_at(const Name& name) const {
  const auto found = chunks_.find(name);
  return found == chunks_.end() ? Chunk() : found->second;
}

void ChunkStore::list(Key snapshot, SharedListed listed) {
  const std::scoped_lock lock(mutex_);
  for (const ChunkHash& hash : listed->manifest.chunks) ++chunks_[{listed->domain, hash}].users;
  unlist(snapshot);  // only now, so that the chunks of both manifests keep their places
  listed_.emplace(snapshot, std::move(listed));
  unwritten_.insert(snapshot);
}

void ChunkStore::remove(Key snapshot) {
  const std::scoped_lock lock(mutex_);
  unlist(snapshot);
}

void ChunkStore::unlist(Key snapshot) {
  const auto removed = listed_.extract(snapshot);
  if (!removed) return;
  if (unwritten_.erase(snapshot) == 0) database_.erase(manifest_key(snapshot));
  for (const ChunkHash& hash : removed.mapped()->manifest.chunks) {
    const auto found = chunks_.find({removed.mapped()->domain, hash});
    if (--found->second.users > 0) continue;
    unplace(found->second);
    chunks_.erase(found);
  }
}

std::vector<bool> ChunkStore::lacking(const Listed& listed) const {
  const std::vector<ChunkHash>& hashes = listed.manifest.chunks;
  std::vector<std::uint64_t> holders;
  std::map<std::uint64_t, Pack> present;
  {
    const std::scoped_lock lock(mutex_);
    for (const ChunkHash& hash : hashes) {
      const std::uint64_t number = holders.emplace_back(chunk_at({listed.domain, hash}).pack);
      if (number != 0) present.try_emplace(number, packs_.at(number));
    }
  }
  std::erase_if(present, [&](const auto& entry) {
    const std::filesystem::path file = files_.path(Kind::pack, entry.second.id);
    ::utimensat(AT_FDCWD, file.c_str(), nullptr, AT_SYMLINK_NOFOLLOW);
    return plain_size(file) != entry.second.bytes;
  });
  std::vector<bool> lacks(hashes.size());
  std::set<ChunkHash> seen;
  for (std::size_t i = 0; i < hashes.size(); ++i)
    lacks[i] = !present.contains(holders[i]) && seen.insert(hashes[i]).second;
  return lacks;
}

// What is likely to die soon gets packs of its own, which can then be deleted whole.
void ChunkStore::write(Key snapshot, const std::vector<bool>& lacks, const Source& source) {
  const SharedListed listed = find(snapshot);
  if (!listed) return;
  const std::vector<Block> blocks = listed->manifest.layout.blocks();
  PackWriter lasting(*this, listed->domain);
  PackWriter passing(*this, listed->domain);
  source(lacks, [&](std::size_t block, std::string_view bytes) {
    (blocks[block].lasts ? lasting : passing).add(listed->manifest.chunks[block], bytes);
  });
  lasting.finish();
  passing.finish();
  const std::string stored = router::Encoder()(snapshot, listed->domain, listed->manifest.encode()).take();
  const std::scoped_lock lock(mutex_);
  if (unwritten_.erase(snapshot) > 0) database_.put(manifest_key(snapshot), stored);
}

void ChunkStore::Reader::read(const ChunkHash& hash, std::span<char> bytes) {
  const Name name{domain_, hash};
  while (true) {
    std::unique_lock lock(store_.mutex_);
    const Chunk chunk = store_.chunk_at(name);
    if (chunk.pack == 0 || chunk.bytes != bytes.size()) throw Damaged();
    const Key id = store_.packs_.at(chunk.pack).id;
    lock.unlock();
    try {
      if (chunk.pack != pack_) file_ = open_plain(store_.files_.path(Kind::pack, id), O_RDONLY);
      pack_ = chunk.pack;
      read_at(file_, chunk.offset, bytes);
      if (XXH3_64bits(bytes.data(), bytes.size()) == chunk.checksum) return;
      lock.lock();
    } catch (const std::system_error&) {
      lock.lock();
      if (store_.chunk_at(name).pack == chunk.pack) throw;
    } catch (const std::runtime_error&) {
      lock.lock();  // the file is cut short
    }
    // A rewrite may have moved the chunk meanwhile.
    if (store_.chunk_at(name).pack == chunk.pack) store_.unplace(store_.chunks_.at(name));
  }
}

std::uint64_t ChunkStore::rewrite(std::uint64_t number, const Pack& pack) {
  std::uint64_t stored_number = 0;
  Pack stored;
  std::vector<Packed> table;
  router::Decoder(database_.get(pack_key(number)).value_or(""))(stored_number, stored.id, stored.domain, table);
  Reader reader(*this, pack.domain);
  PackWriter writer(*this, pack.domain);
  std::uint64_t written = 0;
  std::string bytes;
  for (const Packed& packed : table) {
    if (const std::scoped_lock lock(mutex_); chunk_at({pack.domain, packed.hash}).pack != number) continue;
    bytes.resize(packed.bytes);
    try {
      reader.read(packed.hash, bytes);
    } catch (const Damaged&) {
      continue;  // `broken` tells who has lost it
    }
    writer.add(packed.hash, bytes);
    written += bytes.size();
  }
  writer.finish();
  const std::scoped_lock lock(mutex_);
  packs_.at(number).was_rewritten = true;
  return written;
}

std::uint64_t ChunkStore::collect(Seconds now, const std::set<Key>& purged, bool needs_room) {
  std::vector<std::pair<std::uint64_t, Pack>> due;
  {
    const std::scoped_lock lock(mutex_);
    bool has_aged = false;
    for (auto& [number, pack] : packs_) {
      if (pack.live_bytes == pack.bytes) continue;
      if (!pack.dead_since) pack.dead_since = now;
      if (purged.contains(pack.domain) || pack.is_mostly_dead() ||
          (now - *pack.dead_since > longest_dead && !std::exchange(has_aged, true)))
        due.emplace_back(number, pack);
    }
  }
  // Those without live chunks go first, and make room for the rest.
  std::ranges::sort(due, {}, [](const auto& entry) { return entry.second.live_bytes; });
  // Until the database is synced, a crash would bring back the snapshots that used these packs.
  const bool is_synced = due.empty() || database_.sync_within(sync_patience);
  std::uint64_t written = 0;
  for (const auto& [number, pack] : due) {
    const std::filesystem::path file = files_.path(Kind::pack, pack.id);
    if (!is_synced && (pack.was_rewritten || !(needs_room || purged.contains(pack.domain)))) continue;
    try {
      // The file may be on a disk that has yet to be mounted.
      if (pack.live_bytes > 0 && plain_size(file)) written += rewrite(number, pack);
      if (pack.live_bytes > 0 && !database_.sync_within(sync_patience))
        throw std::runtime_error("the index cannot be written");
    } catch (const std::runtime_error&) {
      if (purged.contains(pack.domain)) throw;
      continue;  // it is tried again later
    }
    if (const std::scoped_lock lock(mutex_); packs_.at(number).live_bytes > 0) continue;
    // If its disk is mounted late, the next start finds this pack, and not the copies that were written meanwhile.
    if (::unlink(file.c_str()) == 0 || !pack.has_copies) database_.erase(pack_key(number));
    const std::scoped_lock lock(mutex_);
    packs_.erase(number);
  }
  return written;
}

ChunkStore::SharedListed ChunkStore::find(Key snapshot) const {
  const std::scoped_lock lock(mutex_);
  const auto found = listed_.find(snapshot);
  return found == listed_.end() ? nullptr : found->second;
}

std::vector<Key> ChunkStore::snapshots() const {
  const std::scoped_lock lock(mutex_);
  std::vector<Key> keys;
  for (const auto& [key, listed] : listed_) keys.push_back(key);
  return keys;
}

bool ChunkStore::has_pack(Key id) const {
  const std::scoped_lock lock(mutex_);
  return std::ranges::any_of(packs_, [&](const auto& entry) { return entry.second.id == id; });
}

std::vector<Key> ChunkStore::broken() const {
  const std::scoped_lock lock(mutex_);
  std::vector<Key> keys;
  for (const auto& [key, listed] : listed_) {
    const auto is_lost = [&, domain = listed->domain](const ChunkHash& h) { return chunk_at({domain, h}).pack == 0; };
    if (!unwritten_.contains(key) && std::ranges::any_of(listed->manifest.chunks, is_lost)) keys.push_back(key);
  }
  return keys;
}

ChunkStore::Size ChunkStore::size() const {
  const std::scoped_lock lock(mutex_);
  Size size{.snapshots = listed_.size() - unwritten_.size()};
  for (const auto& [number, pack] : packs_) {
    size.bytes += pack.bytes;
    size.collected_bytes += pack.is_mostly_dead() ? pack.live_bytes : pack.bytes;
  }
  return size;
}

std::uint64_t bytes_of(const Layout& layout, const std::vector<bool>& marked) {
  const std::vector<Block> blocks = layout.blocks();
  std::uint64_t bytes = 0;
  for (std::size_t i = 0; i < blocks.size(); ++i) bytes += marked[i] ? blocks[i].bytes : 0;
  return bytes;
}

}  // namespace warmline::workers
