#include "workers/snapshots/slot_file.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include <fmt/format.h>

// A file has a head, the tokens, the KV caches, and perhaps a recurrent state. Current builds append the checkpoints
// and the state of a draft model. No part says what it is, so each reading is tried until one fits.
namespace warmline::workers {
namespace {

constexpr std::uint32_t file_magic = 0x67677371;
constexpr std::string_view checkpoints_tag{"SCKP\1\0\0\0", 8};
constexpr std::string_view draft_tag{"SDFT\1\0\0\0", 8};
constexpr std::uint64_t head_bytes = 24;  // with the words that current builds put before the tokens
constexpr std::uint64_t state_head_bytes = 8;

constexpr std::uint64_t block_tokens = 16;  // the last block of a save is written again, so it should be small
constexpr std::uint64_t list_block_cells = 1024;
constexpr std::uint64_t plain_block_bytes = std::uint64_t{1} << 20U;
constexpr std::uint64_t smallest_plain_table = 1024;  // bytes. Smaller gaps share a block

constexpr std::uint32_t most_streams = 1024;
constexpr std::uint32_t most_layers = 1024;
constexpr std::uint32_t most_caches = 8;
constexpr std::uint32_t most_checkpoints = 1024;
constexpr std::uint32_t tensor_types = 128;
constexpr std::uint32_t plain_cell_bytes = 12;  // a position, a count of sequences that is 1, and the sequence
constexpr std::uint32_t largest_cell_bytes = 44;

Table even_table(Column column, std::uint64_t cells, std::uint64_t block_cells, bool lasts) {
  Table table{.columns = {column}, .lasting_blocks = lasts ? cells / block_cells : 0};
  for (std::uint64_t at = 0; at < cells; at += block_cells)
    table.blocks.push_back(static_cast<std::uint32_t>(std::min(block_cells, cells - at)));
  return table;
}

// A read past the end gives 0, and leaves the cursor failed.
class Cursor {
 public:
  Cursor(const ReadAt& read, std::uint64_t at, std::uint64_t end) : read_(&read), at_(at), end_(end) {}

  [[nodiscard]] std::uint64_t at() const { return at_; }
  [[nodiscard]] std::uint64_t left() const { return ok_ ? end_ - at_ : 0; }
  explicit operator bool() const { return ok_; }

  bool skip(std::uint64_t bytes) {
    ok_ = ok_ && bytes <= left();
    at_ += ok_ ? bytes : 0;
    return ok_;
  }
  std::string text(std::uint64_t size) {
    std::string bytes(skip(size) ? size : 0, '\0');
    if (!bytes.empty()) (*read_)(at_ - size, bytes);
    return bytes;
  }
  template <typename Number>
  Number number() {
    Number value = 0;
    if (const std::string bytes = text(sizeof value); !bytes.empty()) std::memcpy(&value, bytes.data(), sizeof value);
    return value;
  }
  std::uint32_t word() { return number<std::uint32_t>(); }
  // The next bytes as a part of their own.
  Cursor part(std::uint64_t size) { return skip(size) ? Cursor(*read_, at_ - size, at_) : *this; }

 private:
  const ReadAt* read_;
  std::uint64_t at_;
  std::uint64_t end_;
  bool ok_ = true;
};

// One KV cache: for each cell its position, then each layer's keys, then each layer's values.
struct Cache {
  Column cells;
  Table rows;
  std::string format;
  bool starts_at_zero = false;
};

bool read_layers(Cursor& in, std::uint32_t layers, std::uint64_t cells, bool is_transposed, Cache& cache) {
  for (std::uint32_t layer = 0; layer < layers; ++layer) {
    const std::uint32_t type = in.word();
    const std::uint64_t width = is_transposed ? in.word() : in.number<std::uint64_t>();
    const std::uint32_t count = is_transposed ? in.word() : 1;
    if (type >= tensor_types || width == 0 || count == 0 || width > largest_block / count) return false;
    cache.rows.columns.push_back({in.at(), static_cast<std::uint32_t>(width), count});
    cache.format += fmt::format(" {}:{}x{}", type, width, count);
    if (!in.skip(cells * width * count)) return false;
  }
  return cache.rows.cell_bytes() <= largest_block;
}

// Cuts by position, so that a sliding window keeps its blocks as it moves.
void cut_cache(Cursor in, std::uint64_t cells, Cache& cache) {
  const std::uint64_t most = std::min(block_tokens, largest_block / cache.rows.cell_bytes());
  std::vector<std::uint32_t>& blocks = cache.rows.blocks;
  std::uint64_t group = 0;
  for (std::uint64_t done = 0; done < cells; done += list_block_cells) {
    const std::string list = in.text(std::min(list_block_cells, cells - done) * cache.cells.width);
    for (std::size_t at = 0; at < list.size(); at += cache.cells.width) {
      std::uint32_t position = 0;
      std::memcpy(&position, &list[at], sizeof position);
      cache.starts_at_zero = cache.starts_at_zero || position == 0;
      if (std::exchange(group, position / most) != position / most || blocks.empty() || blocks.back() == most)
        blocks.push_back(0);
      ++blocks.back();
    }
  }
  cache.rows.lasting_blocks = cache.starts_at_zero ? blocks.size() - (blocks.back() == most ? 0 : 1) : 0;
}

// Builds differ in the size of a cell's entry, and in the words that follow the count of layers.
std::optional<Cache> read_cache_as(Cursor& start, std::uint64_t cells, std::uint32_t cell_bytes, int more_words) {
  Cursor in = start;
  Cache cache{.cells = {in.at(), cell_bytes}};
  Cursor last = start;
  if (!last.skip(((cells - 1) * cell_bytes) + 4) || last.word() != 1 || !in.skip(cells * cell_bytes)) return {};
  const std::uint32_t transposed = in.word();
  const std::uint32_t layers = in.word();
  if (transposed > 1 || layers == 0 || layers > most_layers) return {};
  for (; more_words > 0; --more_words) cache.format += fmt::format(" {}", in.word());
  if (!read_layers(in, layers, cells, false, cache)) return {};
  // Some architectures keep no values.
  Cursor after = in;
  if (Cache whole = cache; read_layers(after, layers, cells, transposed == 1, whole))
    std::tie(cache, in) = std::pair(std::move(whole), after);
  cut_cache(std::exchange(start, in), cells, cache);
  return cache;
}

std::optional<Cache> read_stream(Cursor& in, std::uint64_t cells) {
  for (std::uint32_t cell_bytes = plain_cell_bytes; cell_bytes <= largest_cell_bytes; cell_bytes += 4) {
    for (const int more_words : {2, 0}) {
      if (std::optional<Cache> cache = read_cache_as(in, cells, cell_bytes, more_words)) return cache;
    }
  }
  return std::nullopt;
}

// Each slot has a stream, and only the saved slot's has cells.
std::optional<Cache> read_cache(Cursor& start) {
  Cursor in = start;
  const std::uint32_t streams = in.word();
  std::optional<Cache> cache;
  for (std::uint32_t stream = 0; stream < streams && streams <= most_streams; ++stream) {
    const std::uint32_t cells = in.word();
    if (cells == 0) continue;
    if (cache) return std::nullopt;
    cache = read_stream(in, cells);
    if (!cache) return std::nullopt;
  }
  if (!in || !cache) return std::nullopt;
  cache->format = fmt::format(" | {} streams{}", streams, cache->format);
  start = in;
  return cache;
}

// Where the tag next is, or the end.
std::uint64_t find(Cursor in, std::string_view tag) {
  for (std::string window; in.left() > 0;) {
    window.erase(0, window.size() - std::min(window.size(), tag.size()));
    window += in.text(std::min(in.left(), plain_block_bytes));
    if (const std::size_t found = window.find(tag); found != std::string::npos) return in.at() - window.size() + found;
  }
  return in.at();
}

class SlotFileReader {
 public:
  SlotFile run(Cursor in) {
    file_.layout.bytes = in.left();
    if (in.word() == file_magic) read_parts(in);
    fill_gaps();
    return std::move(file_);
  }

 private:
  void read_parts(Cursor& in) {
    const std::uint32_t version = in.word();
    if (!in.skip(std::uint64_t{in.word()} * sizeof(std::uint32_t))) return;
    if (in.at() > head_bytes) add(even_table({head_bytes, 4}, (in.at() - head_bytes) / 4, list_block_cells, true));
    for (const Cache& cache : read_caches(in, true)) {
      file_.has_every_token = cache.starts_at_zero && (file_.format.empty() || file_.has_every_token);
      file_.format += cache.format;
    }
    if (!file_.format.empty()) file_.format.insert(0, std::to_string(version));
    const std::uint64_t recurrent_bytes = std::min(find(in, checkpoints_tag), find(in, draft_tag)) - in.at();
    file_.has_every_token = file_.has_every_token && recurrent_bytes == 0;
    in.skip(recurrent_bytes);
    if (Cursor after = in; after.text(checkpoints_tag.size()) == checkpoints_tag) {
      for (std::uint32_t left = std::min(after.word(), most_checkpoints); left > 0 && after.skip(16); --left)
        read_states(after, 3, false);
      in = after;
    }
    if (in.text(draft_tag.size()) == draft_tag) read_states(in, 2, true);
  }

  // Each has its size before it.
  void read_states(Cursor& in, int count, bool lasts) {
    for (; count > 0; --count) {
      Cursor state = in.part(in.number<std::uint64_t>());
      if (!state.skip(state_head_bytes)) continue;
      read_caches(state, lasts);
      if (state.left() >= smallest_plain_table)
        add(even_table({state.at(), 1}, state.left(), plain_block_bytes, false));
    }
  }

  std::vector<Cache> read_caches(Cursor& in, bool lasts) {
    std::vector<Cache> caches;
    for (std::optional<Cache> cache; caches.size() < most_caches && (cache = read_cache(in));) {
      if (!lasts) cache->rows.lasting_blocks = 0;
      add(even_table(cache->cells, cache->rows.cells(), list_block_cells, cache->rows.lasting_blocks > 0));
      add(cache->rows);
      caches.push_back(std::move(*cache));
    }
    return caches;
  }

  void add(Table table) { file_.layout.tables.push_back(std::move(table)); }

  void fill_gaps() {
    std::vector<std::pair<std::uint64_t, std::uint64_t>> taken{{file_.layout.bytes, 0}};
    for (const Table& table : file_.layout.tables) {
      const std::uint64_t cells = table.cells();
      for (const Column& c : table.columns) taken.emplace_back(c.offset, cells * c.width * c.count);
    }
    std::ranges::sort(taken);
    Table scraps{.blocks = {1}};
    std::uint64_t end = 0;
    for (const auto& [offset, size] : taken) {
      if (const std::uint64_t gap = offset - end; gap >= smallest_plain_table) {
        add(even_table({end, 1}, gap, plain_block_bytes, false));
      } else if (gap > 0) {
        scraps.columns.push_back({end, static_cast<std::uint32_t>(gap)});
      }
      end = offset + size;
      if (scraps.columns.size() == plain_block_bytes / smallest_plain_table)
        add(std::exchange(scraps, {.blocks = {1}}));
    }
    if (!scraps.columns.empty()) add(std::move(scraps));
  }

  SlotFile file_;
};

}  // namespace

SlotFile read_slot_file(std::uint64_t size, const ReadAt& read) { return SlotFileReader().run({read, 0, size}); }

}  // namespace warmline::workers
