#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "router/speeds.hpp"

// KV that an engine keeps beyond its GPU: in host memory, on a disk, or in a server such as LMCache.
namespace warmline::router {

enum class Tier : std::uint8_t { gpu, host, disk };

// How a prefix that is not on a worker's GPU may have got into its lower tiers.
enum class Origin : std::uint8_t { evicted, restarted, sibling };

// What the config and a probe say. The rest is learned.
struct OffloadShape {
  std::optional<bool> lasts;  // over a restart of the engine
  std::uint64_t group = 0;    // equal for workers that read each other's KV
  std::uint64_t weights = 0;  // that the KV is of
  std::size_t chunk = 1;      // tokens that are stored together
};

// The part of a prompt that a worker would read from its lower tiers, as positions in tokens.
struct Fetch {
  std::size_t from = 0;      // the GPU has all before
  std::size_t host_end = 0;  // host memory is known to have all before
  std::size_t to = 0;
  double chance = 0;
  std::optional<Origin> origin;  // none: the engine has told of it
  std::size_t age = 0;           // as in Holding
  std::size_t holder = 0;        // the worker that prefilled it

  // The tokens that are more likely to be read than not.
  [[nodiscard]] std::size_t likely_tokens() const { return chance > 0.5 ? to - from : 0; }
};

// What is known of one worker's lower tiers. It outlasts the engine's processes.
class Offload {
 public:
  static constexpr std::size_t ages = 32;

  // An engine has started. False if it cannot read what was stored under this index before.
  bool restart(std::uint64_t worker_id, const std::optional<OffloadShape>& shape);

  [[nodiscard]] bool may_exist() const { return shape_.has_value(); }
  [[nodiscard]] bool lasts() const { return belief(Origin::restarted) > 0.5; }
  [[nodiscard]] bool shares_with(const Offload& other) const {
    return group_ != 0 && group_ == other.group_ && belief(Origin::sibling) > 0.5;
  }
  // Whether a hit on what `other` prefilled would show that the two share their KV.
  [[nodiscard]] bool may_join(const Offload& other) const;
  // Equal for workers that read each other's KV; 0 if none is known to read this one's.
  [[nodiscard]] std::uint64_t group() const { return group_; }
  void join(std::uint64_t group) { group_ = group; }

  // Of a hit on a prefix with that origin and age.
  [[nodiscard]] double chance(Origin origin, std::size_t age) const;
  [[nodiscard]] std::size_t whole_chunks(std::size_t tokens) const;
  [[nodiscard]] Seconds time(const Fetch& fetch) const;
  [[nodiscard]] bool is_timed() const { return times_.host.measured() || times_.disk.measured(); }

  void learn_hit(Origin origin, std::size_t age, bool hit);
  // Reading all of `fetch` took that long.
  void learn_time(const Fetch& fetch, Seconds took);
  // Takes another worker's speeds for as long as this one has none.
  void guess_times(const Offload& other);

 private:
  // Seconds for each token. The guesses suit 100 KB a token, over PCIe and from a fast SSD.
  struct Times {
    Ratio host{5e-6};
    Ratio disk{3e-5};
  };
  struct Trust {
    double belief = 0;  // that such prefixes can be read at all
    bool is_declared = false;
    std::array<HitChance, ages> hits;  // a declared tier is never given up on, but it evicts too
  };

  [[nodiscard]] double belief(Origin origin) const { return trust_.at(static_cast<std::size_t>(origin)).belief; }

  std::optional<OffloadShape> shape_;
  std::uint64_t worker_id_ = 0;
  std::uint64_t group_ = 0;
  std::array<Trust, 3> trust_;  // by origin
  Times times_;
};

}  // namespace warmline::router
