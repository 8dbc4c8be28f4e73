#include "workers/snapshots/transfer.hpp"

#include "base/scope_exit.hpp"

namespace warmline::workers {

std::string read_piece(ChunkStore& chunks, Key snapshot, std::uint64_t offset, std::uint64_t size) {
  const ChunkStore::SharedListed listed = chunks.find(snapshot);
  if (!listed) throw std::runtime_error("the snapshot has been deleted");
  const std::vector<Block> blocks = listed->manifest.layout.blocks();
  ChunkStore::Reader reader(chunks, listed->domain);
  std::string piece;
  std::string chunk;
  std::uint64_t start = 0;
  for (std::size_t i = 0; i < blocks.size() && piece.size() < size; start += blocks[i++].bytes) {
    if (start + blocks[i].bytes <= offset) continue;
    chunk.resize(blocks[i].bytes);
    reader.read(listed->manifest.chunks[i], chunk);
    piece.append(chunk, offset + piece.size() - start, size - piece.size());
  }
  return piece;
}

Arriving::Arriving(SnapshotManager& manager, router::Snapshot offered, Manifest manifest)
    : snapshot(std::move(offered)),
      store_(*manager.store()),
      manifest_(std::move(manifest)),
      lacking_(store_.chunks.lacking({store_.domain_of(snapshot), manifest_})) {
  store_.require_room(snapshot.bytes);
  file_ = manager.stage(bytes_of(manifest_.layout, lacking_), Place::memory);
  opened_ = file_->create();
}

std::vector<std::pair<std::uint64_t, std::uint64_t>> Arriving::held() const {
  const std::vector<Block> blocks = manifest_.layout.blocks();
  std::vector<std::pair<std::uint64_t, std::uint64_t>> parts;
  std::uint64_t start = 0;
  for (std::size_t i = 0; i < blocks.size(); start += blocks[i++].bytes) {
    if (lacking_[i]) continue;
    if (i == 0 || lacking_[i - 1]) parts.emplace_back(start, 0);
    parts.back().second += blocks[i].bytes;
  }
  return parts;
}

void Arriving::finish() const {
  const ScopeExit removal([this] { give_up(); });
  const Descriptor in = open_plain(file_->path(), O_RDONLY);
  const auto for_each = [&, blocks = manifest_.layout.blocks()](const std::vector<bool>& wanted, const auto& visit) {
    std::string chunk;
    std::uint64_t start = 0;
    for (std::size_t i = 0; i < blocks.size(); start += blocks[i++].bytes) {
      if (!wanted[i]) continue;
      if (!lacking_[i]) throw std::runtime_error("a chunk that it shares has been deleted meanwhile");
      chunk.resize(blocks[i].bytes);
      read_at(in, start, chunk);
      visit(i, chunk);
    }
  };
  // Before the store makes room for it.
  for_each(lacking_, [&](std::size_t block, std::string_view chunk) {
    if (hash_chunk(chunk) != manifest_.chunks[block]) throw std::runtime_error("a chunk has the wrong checksum");
  });
  store_.keep(snapshot, manifest_, for_each);
}

}  // namespace warmline::workers
