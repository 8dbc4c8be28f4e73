#include "workers/snapshots/manifest.hpp"

#include <algorithm>
#include <numeric>
#include <stdexcept>

#include <openssl/evp.h>

#include "router/store/codec.hpp"

namespace warmline::workers {

std::uint64_t Table::cell_bytes() const {
  std::uint64_t bytes = 0;
  for (const Column& column : columns) bytes += std::min(std::uint64_t{column.width} * column.count, 2 * largest_block);
  return bytes;
}

std::uint64_t Table::cells() const { return std::accumulate(blocks.begin(), blocks.end(), std::uint64_t{0}); }

std::vector<Block> Layout::blocks() const {
  std::vector<Block> all;
  for (const Table& table : tables) {
    const std::uint64_t cell_bytes = table.cell_bytes();
    for (std::size_t i = 0; i < table.blocks.size(); ++i)
      all.push_back({table.blocks[i] * cell_bytes, i < table.lasting_blocks});
  }
  return all;
}

bool Layout::is_sound() const {
  std::vector<std::pair<std::uint64_t, std::uint64_t>> extents;
  for (const Table& table : tables) {
    const std::uint64_t cell_bytes = table.cell_bytes();
    const std::uint64_t cells = table.cells();
    const auto fits = [&](std::uint64_t block) { return block > 0 && block <= largest_block / cell_bytes; };
    if (cell_bytes == 0 || cells == 0 || cells > largest_file || !std::ranges::all_of(table.blocks, fits)) return false;
    for (const Column& column : table.columns) {
      if (column.width == 0 || column.count == 0) return false;
      extents.emplace_back(column.offset, cells * column.width * column.count);
    }
  }
  std::ranges::sort(extents);
  std::uint64_t end = 0;
  for (const auto& [offset, size] : extents) {
    if (offset != end || end > largest_file) return false;
    end += size;
  }
  return end == bytes && bytes > 0 && bytes <= largest_file;
}

ChunkHash hash_chunk(std::string_view bytes) {
  ChunkHash hash{};
  if (EVP_Digest(bytes.data(), bytes.size(), hash.data(), nullptr, EVP_sha256(), nullptr) != 1)
    throw std::runtime_error("OpenSSL cannot compute SHA-256");
  return hash;
}

std::string Manifest::encode() const {
  router::Encoder out;
  out(layout.bytes, chunks, layout.tables.size());
  for (const Table& table : layout.tables) out(table.columns, table.blocks, table.lasting_blocks);
  return out.take();
}

std::optional<Manifest> Manifest::decode(std::string_view bytes) {
  router::Decoder in(bytes);
  Manifest manifest;
  std::size_t tables = 0;
  std::size_t blocks = 0;
  if (!in(manifest.layout.bytes, manifest.chunks, tables)) return std::nullopt;
  while (manifest.layout.tables.size() < tables) {
    Table& table = manifest.layout.tables.emplace_back();
    if (!in(table.columns, table.blocks, table.lasting_blocks)) return std::nullopt;
    blocks += table.blocks.size();
  }
  if (blocks != manifest.chunks.size() || !manifest.layout.is_sound()) return std::nullopt;
  return manifest;
}

}  // namespace warmline::workers
