#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "router/caches/block_index.hpp"
#include "router/speeds.hpp"
#include "transcript/keys/key.hpp"

namespace warmline::router {

// One prefix of a prompt, such as its first few messages.
struct PrefixKey {
  Key key;
  std::size_t tokens = 0;  // an estimate will do
};

struct CacheId {
  std::size_t worker = 0;
  std::size_t rank = 0;

  auto operator<=>(const CacheId&) const = default;
};

struct Holding {
  CacheId cache;
  std::size_t tokens = 0;
  std::size_t age = 0;  // log2 of the tokens that the cache has prefilled since it last used them
  double chance = 1;    // that it still has them
  Seconds sent{};
};

// The first `tokens` of a prompt have opened this many conversations.
struct SharedPrefix {
  std::size_t tokens = 0;
  std::size_t users = 0;
};

// What is known of one prompt's prefixes.
struct Holdings {
  [[nodiscard]] const Holding* in(CacheId cache) const;
  [[nodiscard]] const Holding* formerly_in(CacheId cache) const;

  std::vector<Holding> caches;       // for each that was sent any, the one that promises most; in order
  std::vector<Holding> former;       // the longest that each had before it was emptied or restarted; in order. Their
                                     // chance is 0 if no lower tier can have kept them
  std::vector<SharedPrefix> shared;  // the longest first, so each has more users than the one before
};

// What the caches that engines manage themselves probably hold. Reported usage shows at what age a prefix stops being
// a hit. The table is bounded, and forgets the least recently used half.
class CacheModel {
 public:
  static constexpr std::size_t oldest = Offload::ages - 1;

  explicit CacheModel(std::size_t max_keys = 1U << 18U);
  CacheModel(CacheModel&&) noexcept;
  CacheModel& operator=(CacheModel&&) noexcept;
  CacheModel(const CacheModel&) = delete;
  CacheModel& operator=(const CacheModel&) = delete;
  ~CacheModel();

  struct Sent {
    std::span<const PrefixKey> prefixes;  // shortest first
    std::size_t fresh = 0;                // tokens to prefill
    bool opens = false;                   // a conversation
    Seconds time{};
  };

  void served(CacheId id, const Sent& sent);
  void correct(CacheId id, std::size_t age, std::size_t predicted, std::size_t reused);
  // Nothing that it was sent so far is on its GPU any more.
  void clear(CacheId id);
  // The worker restarted.
  void clear(std::size_t worker);
  // What it had before its last restart is in no lower tier either.
  void clear_former(std::size_t worker);
  void apply(CacheId id, const KvEvent& event);

  [[nodiscard]] Holdings holdings(std::span<const PrefixKey> prefixes, bool opens) const;
  // Null unless it has sent events.
  [[nodiscard]] const BlockIndex* blocks(CacheId id) const;
  [[nodiscard]] std::size_t size() const;

 private:
  static constexpr std::size_t ages = oldest + 1;

  struct Cache {
    std::uint64_t written = 1;
    std::uint64_t void_before = 0;
    std::uint64_t unreadable_before = 0;
    std::array<HitChance, ages> hits;
    std::optional<BlockIndex> blocks;
  };

  struct Table;

  Cache& cache(CacheId id);

  std::vector<std::vector<Cache>> caches_;  // by worker and rank
  std::unique_ptr<Table> table_;
};

}  // namespace warmline::router
