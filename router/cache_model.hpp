#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "router/speeds.hpp"
#include "transcript/key.hpp"

namespace warmline::router {

// One prefix of a prompt, such as its first few messages.
struct PrefixKey {
  Key key;
  std::size_t tokens = 0;  // an estimate will do
};

struct Holding {
  std::size_t tokens = 0;
  std::size_t age = 0;  // log2 of the tokens that the worker has prefilled since it last used them
  double chance = 1;    // that it still has them
};

// What workers that manage their own cache probably deferral. Their capacity is never asked for: reported usage shows
// at what age a prefix stops being a hit. The table is bounded, and forgets the least recently used half.
class CacheModel {
 public:
  static constexpr std::size_t oldest = 31;

  explicit CacheModel(std::size_t max_keys = 1U << 18U);
  CacheModel(CacheModel&&) noexcept;
  CacheModel& operator=(CacheModel&&) noexcept;
  CacheModel(const CacheModel&) = delete;
  CacheModel& operator=(const CacheModel&) = delete;
  ~CacheModel();

  // The worker was sent a prompt with these prefixes, shortest first, and has `fresh` tokens of it to prefill.
  void served(std::size_t worker, std::span<const PrefixKey> prefixes, std::size_t fresh);
  void correct(std::size_t worker, std::size_t age, std::size_t predicted, std::size_t reused);
  // The worker restarted.
  void clear(std::size_t worker);

  // For each of `workers`, the prefix that promises most. Empty if none is known.
  [[nodiscard]] std::vector<Holding> holdings(std::span<const PrefixKey> prefixes, std::size_t workers) const;
  [[nodiscard]] std::size_t size() const;

 private:
  static constexpr std::size_t ages = oldest + 1;
  struct Cache {
    std::uint64_t written = 1;
    std::uint64_t void_before = 0;
    std::array<HitChance, ages> hits;
  };
  struct Table;

  Cache& cache(std::size_t worker);

  std::vector<Cache> caches_;
  std::unique_ptr<Table> table_;
};

}  // namespace warmline::router
