#include "router/caches/block_index.hpp"

#include <algorithm>
#include <functional>

#include <boost/container/small_vector.hpp>
#include <boost/unordered/unordered_flat_map.hpp>

namespace warmline::router {
namespace {

// A collision only misleads routing: the engine still decides what it reuses.
struct RollingHash {
  static RollingHash salted(std::string_view salt) { return {std::hash<std::string_view>()(salt), 0}; }

  // True if the prefix now ends on the grid.
  bool add(Token token) {
    value = (value ^ (value >> 29U) ^ static_cast<std::uint32_t>(token)) * 0x9E3779B97F4A7C15U + 1;
    past_grid = (past_grid + 1) % grid_tokens;
    return past_grid == 0;
  }

  std::uint64_t value = 0;
  std::size_t past_grid = 0;
};

struct Block {
  RollingHash end;
  boost::container::small_vector<std::uint64_t, 2> prefixes;  // that end within it
  unsigned media = 0;

  // The fastest that has it.
  [[nodiscard]] std::size_t tier() const {
    constexpr unsigned host_media = 0b110U;  // as in medium_names
    if ((media & 1U) != 0) return static_cast<std::size_t>(Tier::gpu);
    return static_cast<std::size_t>((media & host_media) != 0 ? Tier::host : Tier::disk);
  }
};

// The number of blocks that have a prefix, by tier.
using Holders = std::array<std::uint16_t, 3>;

}  // namespace

struct BlockIndex::Tables {
  boost::unordered_flat_map<std::uint64_t, Block> blocks;
  boost::unordered_flat_map<std::uint64_t, Holders> prefixes;

  void set_media(Block& block, unsigned media) {
    const bool was_held = block.media != 0;
    const std::size_t former = block.tier();
    block.media = media;
    for (const std::uint64_t prefix : block.prefixes) {
      Holders& holders = prefixes[prefix];
      if (was_held) --holders.at(former);
      if (media != 0) ++holders.at(block.tier());
      if (holders == Holders{}) prefixes.erase(prefix);
    }
  }
};

std::vector<std::uint64_t> grid_hashes(TokenSpan tokens, std::string_view salt) {
  std::vector<std::uint64_t> out;
  out.reserve(tokens.size() / grid_tokens);
  RollingHash hash = RollingHash::salted(salt);
  for (const Token token : tokens) {
    if (hash.add(token)) out.push_back(hash.value);
  }
  return out;
}

BlockIndex::BlockIndex(std::size_t max_size) : max_size_(max_size), tables_(std::make_unique<Tables>()) {}
BlockIndex::BlockIndex(BlockIndex&&) noexcept = default;
BlockIndex& BlockIndex::operator=(BlockIndex&&) noexcept = default;
BlockIndex::~BlockIndex() = default;

std::size_t BlockIndex::tokens() const { return tables_->prefixes.size() * grid_tokens; }

void BlockIndex::apply(const KvEvent& event) {
  if (event.kind == KvEvent::Kind::stored) return store(event);
  if (event.kind == KvEvent::Kind::removed) {
    for (const std::uint64_t name : event.blocks) remove(name, event.medium);
    return;
  }
  *tables_ = {};
  is_complete_ = event.kind == KvEvent::Kind::cleared;
}

void BlockIndex::store(const KvEvent& event) {
  auto& [blocks, prefixes] = *tables_;
  const bool has_tokens = event.block_size > 0 && event.tokens.size() / event.block_size >= event.blocks.size();
  const auto parent = event.parent ? blocks.find(*event.parent) : blocks.end();
  std::optional<RollingHash> hash;
  if (has_tokens && (!event.parent || parent != blocks.end()))
    hash = event.parent ? parent->second.end : RollingHash::salted(event.salt);
  for (std::size_t i = 0; i < event.blocks.size(); ++i) {
    if (const auto known = blocks.find(event.blocks[i]); known != blocks.end()) {
      tables_->set_media(known->second, known->second.media | (1U << event.medium));
      if (has_tokens) hash = known->second.end;
    } else if (!hash) {
      is_complete_ = false;
    } else if (std::max(blocks.size(), prefixes.size()) >= max_size_) {
      return apply({.kind = KvEvent::Kind::gap});
    } else {
      Block block{.end = *hash};
      for (const Token token : TokenSpan(event.tokens).subspan(i * event.block_size, event.block_size)) {
        if (block.end.add(token)) block.prefixes.push_back(block.end.value);
      }
      tables_->set_media(block, 1U << event.medium);
      hash = block.end;
      blocks.emplace(event.blocks[i], std::move(block));
    }
  }
}

void BlockIndex::remove(std::uint64_t name, std::uint8_t medium) {
  const auto found = tables_->blocks.find(name);
  if (found == tables_->blocks.end()) return;
  tables_->set_media(found->second, found->second.media & ~(1U << medium));
  if (found->second.media == 0) tables_->blocks.erase(found);
}

// Engines evict the end of a prompt before its start, so what they have of one has no holes.
std::size_t BlockIndex::held(std::span<const std::uint64_t> prefixes, Tier slowest) const {
  const auto is_held = [&](std::uint64_t prefix) {
    const auto found = tables_->prefixes.find(prefix);
    return found != tables_->prefixes.end() &&
           std::ranges::any_of(std::span(found->second).first(static_cast<std::size_t>(slowest) + 1), std::identity());
  };
  return grid_tokens * static_cast<std::size_t>(std::ranges::partition_point(prefixes, is_held) - prefixes.begin());
}

}  // namespace warmline::router
