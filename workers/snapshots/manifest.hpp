// How an engine's file is cut into blocks, and which chunk each block is.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace warmline::workers {

inline constexpr std::uint64_t largest_block = std::uint64_t{8} << 20U;  // bytes
inline constexpr std::uint64_t largest_file = std::uint64_t{1} << 40U;

// Has `width` bytes for each cell of its table, from `offset` on. `count` such columns follow one another.
struct Column {
  std::uint64_t offset = 0;
  std::uint32_t width = 0;
  std::uint32_t count = 1;
};

// In a KV cache, a cell is a token, and a column is the keys or the values of one layer. A block is some consecutive
// cells with their bytes of every column, so it stays the same while the conversation grows.
struct Table {
  std::vector<Column> columns;
  std::vector<std::uint32_t> blocks;  // the cells of each
  std::uint64_t lasting_blocks = 0;   // so many of the first are likely to be in the conversation's next file too

  [[nodiscard]] std::uint64_t cell_bytes() const;
  [[nodiscard]] std::uint64_t cells() const;
};

struct Block {
  std::uint64_t bytes = 0;
  bool lasts = false;
};

// Each byte of the file is in exactly one table. Blocks are numbered through all tables.
struct Layout {
  [[nodiscard]] std::vector<Block> blocks() const;
  [[nodiscard]] bool is_sound() const;

  std::uint64_t bytes = 0;
  std::vector<Table> tables;
};

using ChunkHash = std::array<unsigned char, 32>;  // SHA-256

[[nodiscard]] ChunkHash hash_chunk(std::string_view bytes);

struct Manifest {
  // Nothing unless the bytes are one, with a sound layout.
  static std::optional<Manifest> decode(std::string_view bytes);
  [[nodiscard]] std::string encode() const;

  Layout layout;
  std::vector<ChunkHash> chunks;  // one for each block
};

}  // namespace warmline::workers
