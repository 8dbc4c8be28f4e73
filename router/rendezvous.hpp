#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "router/history/miss.hpp"

// How replicas that cannot see each other's requests agree on a conversation's worker.
namespace warmline::router {

// The requests that a worker is taken to serve at once, if it does not tell.
inline constexpr std::size_t assumed_capacity = 16;

struct Site {
  std::uint64_t place = 0;  // the worker's name among replicas
  std::size_t load = 0;
  std::size_t capacity = assumed_capacity;  // not zero
  double weight = 1;
};

// What is known of where a conversation lives.
struct Home {
  std::uint64_t conversation = 0;  // the same on all its turns
  std::uint64_t place = 0;         // the worker that served it last, if that is known
  bool continues = false;          // some worker has served it, known or not
};

struct Destination {
  std::size_t site = 0;
  std::optional<Reason> loss;  // why that is not its home
};

// A conversation stays at home unless that is swamped. Any other goes to the site with room that ranks highest for it
// by rendezvous hashing, so a site that joins or leaves moves only its own share. `sites` must not be empty.
Destination rendezvous(std::span<const Site> sites, const Home& known);

// Where a conversation should move from the site `home` to even out the load, which here counts active conversations.
// Nothing unless its home is crowded, and clearly more so than the other would be.
std::optional<std::size_t> less_crowded(std::span<const Site> sites, std::size_t home, std::uint64_t conversation);

}  // namespace warmline::router
