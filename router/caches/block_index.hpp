#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "router/caches/offload.hpp"
#include "transcript/tokens.hpp"

namespace warmline::router {

// Engines differ in block size and hash, so prefixes are named by a hash of our own, once for each this many tokens.
inline constexpr std::size_t grid_tokens = 16;

// The names of a prompt's prefixes, shortest first.
std::vector<std::uint64_t> grid_hashes(TokenSpan tokens, std::string_view salt);

// The engines' names for where a block is. Any other has the next number.
inline constexpr std::array<std::string_view, 5> medium_names{"GPU", "CPU", "CPU_PINNED", "DISK", "STORAGE"};

// A change in an engine's cache. Blocks go by the engine's own names.
struct KvEvent {
  enum class Kind : std::uint8_t { stored, removed, cleared, gap };  // gap: events were lost

  Kind kind = Kind::stored;
  std::vector<std::uint64_t> blocks;
  std::uint8_t medium = 0;  // below 8. A block may be in several, such as GPU and CPU memory
  // Of stored blocks, which follow one another.
  std::optional<std::uint64_t> parent;
  Tokens tokens;
  std::size_t block_size = 0;
  std::string salt;
};

// What one KV cache holds, by its events. Past `max_size` blocks or prefixes it starts afresh.
class BlockIndex {
 public:
  explicit BlockIndex(std::size_t max_size = 1U << 20U);
  BlockIndex(BlockIndex&&) noexcept;
  BlockIndex& operator=(BlockIndex&&) noexcept;
  ~BlockIndex();

  void apply(const KvEvent& event);
  // The leading tokens that it has of a prompt with these grid_hashes, in this tier or a faster one.
  [[nodiscard]] std::size_t held(std::span<const std::uint64_t> prefixes, Tier slowest = Tier::disk) const;
  // It has seen all since the cache was last empty, so what it lacks, the engine lacks too.
  [[nodiscard]] bool is_complete() const { return is_complete_; }
  [[nodiscard]] std::size_t tokens() const;

 private:
  struct Tables;

  void store(const KvEvent& event);
  void remove(std::uint64_t name, std::uint8_t medium);

  std::size_t max_size_;
  std::unique_ptr<Tables> tables_;
  bool is_complete_ = false;
};

}  // namespace warmline::router
