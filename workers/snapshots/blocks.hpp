// Gathers the blocks of a layout from a file, and scatters them into one.
#pragma once

#include <functional>

#include "base/descriptor.hpp"
#include "workers/snapshots/manifest.hpp"

namespace warmline::workers {

// Its columns are many and narrow, so moving a few of its blocks takes as many system calls as moving many.
[[nodiscard]] bool is_transposed(const Table& table);

// All of these block, and throw std::runtime_error. None maps the file, since a failing disk would then raise SIGBUS.
void read_at(const Descriptor& file, std::uint64_t offset, std::span<char> bytes);
void write_at(const Descriptor& file, std::uint64_t offset, std::string_view bytes);

using BlockVisitor = std::function<void(std::size_t block, std::string_view bytes)>;

// Visits the blocks in order: those that `wanted` has as true, or all if it is empty.
void read_blocks(const Descriptor& file, const Layout& layout, const std::vector<bool>& wanted,
                 const BlockVisitor& visit);
// Writes the blocks that `wanted` has as true, in order. Several callers can each write some of a file at once.
void write_blocks(const Descriptor& file, const Layout& layout, const std::vector<bool>& wanted,
                  const std::function<void(std::size_t block, std::span<char> bytes)>& fill);

// Divides the blocks that `wanted` has as true, or all if it is empty, into runs of at most `most_bytes`, or of one
// block. Each run is given as `wanted` is.
[[nodiscard]] std::vector<std::vector<bool>> shares_of(const Layout& layout, const std::vector<bool>& wanted,
                                                       std::uint64_t most_bytes);

}  // namespace warmline::workers
