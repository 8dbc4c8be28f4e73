#include "workers/snapshots/blocks.hpp"

#include <algorithm>
#include <stdexcept>

#include <sys/uio.h>

namespace warmline::workers {
namespace {

// Blocks are moved a few at a time, with one system call for each column. A transposed cache has thousands of narrow
// columns, so there it takes more blocks.
constexpr std::uint64_t stripe_bytes = std::uint64_t{2} << 20U;
constexpr std::uint64_t transposed_stripe_bytes = std::uint64_t{32} << 20U;
constexpr std::size_t most_blocks_in_stripe = 1024;  // IOV_MAX

// Consecutive blocks of one table.
struct Stripe {
  const Table* table = nullptr;
  std::uint64_t table_cells = 0;
  std::uint64_t cell_bytes = 0;
  std::size_t first_block = 0;
  std::uint64_t first_cell = 0;
  std::span<const std::uint32_t> blocks;
  std::uint64_t bytes = 0;
};

std::vector<Stripe> stripes_of(const Layout& layout, const std::vector<bool>& wanted) {
  std::vector<Stripe> stripes;
  std::size_t block = 0;
  for (const Table& table : layout.tables) {
    const std::uint64_t limit = is_transposed(table) ? transposed_stripe_bytes : stripe_bytes;
    Stripe next{&table, table.cells(), table.cell_bytes()};
    bool is_open = false;
    for (std::size_t i = 0; i < table.blocks.size(); next.first_cell += table.blocks[i++], ++block) {
      const bool is_wanted = wanted.empty() || wanted[block];
      const std::uint64_t bytes = table.blocks[i] * next.cell_bytes;
      is_open = is_open && is_wanted && stripes.back().bytes + bytes <= limit &&
                stripes.back().blocks.size() < most_blocks_in_stripe;
      if (!is_wanted) continue;
      next.first_block = block;
      Stripe& stripe = std::exchange(is_open, true) ? stripes.back() : stripes.emplace_back(next);
      stripe.blocks = std::span(table.blocks).subspan(i - stripe.blocks.size(), stripe.blocks.size() + 1);
      stripe.bytes += bytes;
    }
  }
  return stripes;
}

// A plain file moves fewer bytes than were asked for only at its end, or on a full disk.
void require_whole(ssize_t moved, std::uint64_t bytes) {
  if (moved < 0) throw_errno("cannot read or write a snapshot");
  if (std::cmp_not_equal(moved, bytes)) throw std::runtime_error("a snapshot's file is cut short, or its disk is full");
}

// The buffer has the stripe's blocks one after the other. `call` is preadv or pwritev.
void move_stripe(const Descriptor& file, const Stripe& stripe, std::span<char> buffer, decltype(::preadv)* call) {
  std::vector<iovec> pieces(stripe.blocks.size());
  std::uint64_t before = 0;  // bytes of a cell in the columns so far
  for (const Column& column : stripe.table->columns) {
    for (std::uint64_t copy = 0; copy < column.count; ++copy, before += column.width) {
      std::uint64_t cells = 0;
      for (std::size_t i = 0; i < pieces.size(); cells += stripe.blocks[i++]) {
        pieces[i] = {&buffer[(cells * stripe.cell_bytes) + (before * stripe.blocks[i])],
                     std::size_t{column.width} * stripe.blocks[i]};
      }
      const std::uint64_t at = column.offset + (((copy * stripe.table_cells) + stripe.first_cell) * column.width);
      require_whole(call(file.get(), pieces.data(), static_cast<int>(pieces.size()), static_cast<off_t>(at)),
                    cells * column.width);
    }
  }
}

void for_each_block(const Stripe& stripe, std::span<char> buffer, const auto& visit) {
  std::size_t block = stripe.first_block;
  for (const std::uint32_t cells : stripe.blocks) {
    visit(block++, buffer.first(cells * stripe.cell_bytes));
    buffer = buffer.subspan(cells * stripe.cell_bytes);
  }
}

}  // namespace

bool is_transposed(const Table& table) {
  return std::ranges::any_of(table.columns, [](const Column& column) { return column.count > 1; });
}

void read_at(const Descriptor& file, std::uint64_t offset, std::span<char> bytes) {
  require_whole(::pread(file.get(), bytes.data(), bytes.size(), static_cast<off_t>(offset)), bytes.size());
}

void write_at(const Descriptor& file, std::uint64_t offset, std::string_view bytes) {
  require_whole(::pwrite(file.get(), bytes.data(), bytes.size(), static_cast<off_t>(offset)), bytes.size());
}

void read_blocks(const Descriptor& file, const Layout& layout, const std::vector<bool>& wanted,
                 const BlockVisitor& visit) {
  std::vector<char> buffer;
  for (const Stripe& stripe : stripes_of(layout, wanted)) {
    buffer.resize(std::max<std::size_t>(buffer.size(), stripe.bytes));
    move_stripe(file, stripe, buffer, ::preadv);
    for_each_block(stripe, buffer,
                   [&](std::size_t block, std::span<char> bytes) { visit(block, {bytes.data(), bytes.size()}); });
  }
}

void write_blocks(const Descriptor& file, const Layout& layout, const std::vector<bool>& wanted,
                  const std::function<void(std::size_t, std::span<char>)>& fill) {
  std::vector<char> buffer;
  for (const Stripe& stripe : stripes_of(layout, wanted)) {
    buffer.resize(std::max<std::size_t>(buffer.size(), stripe.bytes));
    for_each_block(stripe, buffer, fill);
    move_stripe(file, stripe, buffer, ::pwritev);
  }
}

std::vector<std::vector<bool>> shares_of(const Layout& layout, const std::vector<bool>& wanted,
                                         std::uint64_t most_bytes) {
  const std::vector<Block> blocks = layout.blocks();
  std::vector<std::vector<bool>> shares;
  std::uint64_t bytes = 0;
  for (std::size_t i = 0; i < blocks.size(); ++i) {
    if (!wanted.empty() && !wanted[i]) continue;
    bytes += blocks[i].bytes;
    if (shares.empty() || bytes > most_bytes) {
      shares.emplace_back(blocks.size());
      bytes = blocks[i].bytes;
    }
    shares.back()[i] = true;
  }
  return shares;
}

}  // namespace warmline::workers
