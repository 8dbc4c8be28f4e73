#include "router/rendezvous.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

namespace warmline::router {
namespace {

// Once all are full, a site may be this much fuller than the mean and still get new conversations.
constexpr double tolerated_skew = 1.25;
// A move costs the copy of a snapshot at best and a whole prefill at worst, so it takes a queue several times as long
// as the site has slots.
constexpr double swamped_fullness = 4;

// Replicas of different releases must agree on this, so it never changes.
std::uint64_t rank(std::uint64_t conversation, const Site& site) {
  std::uint64_t bits = conversation ^ site.place;
  for (int round = 0; round < 2; ++round) bits = (bits ^ (bits >> 32U)) * 0x9E3779B97F4A7C15U;
  return bits;
}

// Among equal weights the order is that of the ranks.
std::pair<double, std::uint64_t> score(std::uint64_t conversation, const Site& site) {
  const std::uint64_t bits = rank(conversation, site);
  return {site.weight / -std::log((static_cast<double>(bits >> 12U) + 0.5) * 0x1p-52), bits};
}

double fullness(std::size_t load, std::size_t capacity) {
  return static_cast<double>(load) / static_cast<double>(capacity);
}

template <typename Admits>
std::size_t highest(std::span<const Site> sites, std::uint64_t conversation, Admits admits) {
  std::size_t best = 0;
  std::pair<double, std::uint64_t> best_rank;
  for (std::size_t i = 0; i < sites.size(); ++i) {
    const auto its_rank = score(conversation, sites[i]);
    if (its_rank < best_rank || !admits(sites[i])) continue;
    best = i;
    best_rank = its_rank;
  }
  return best;
}

bool is_swamped(const Site& site, const Site& all) {
  if (site.capacity == all.capacity) return false;
  const double others = fullness(all.load - site.load, all.capacity - site.capacity);
  return fullness(site.load, site.capacity) > swamped_fullness + (2 * others);
}

}  // namespace

Destination rendezvous(std::span<const Site> sites, const Home& known) {
  Site all{.capacity = 0};
  for (const Site& site : sites) {
    all.load += site.load;
    all.capacity += site.capacity;
  }
  std::optional<Reason> loss;
  if (known.place != 0 || known.continues) {
    const std::size_t home =
        known.place != 0 ? static_cast<std::size_t>(std::ranges::find(sites, known.place, &Site::place) - sites.begin())
                         : highest(sites, known.conversation, [](const Site&) { return true; });
    if (home < sites.size() && !is_swamped(sites[home], all)) return {home, std::nullopt};
    loss = home < sites.size() ? Reason::slot_busy : Reason::worker_lost;
  }
  const double limit = tolerated_skew * fullness(all.load, all.capacity);
  const auto has_room = [&](const Site& site) {
    return site.load < site.capacity || fullness(site.load, site.capacity) <= limit;
  };
  return {highest(sites, known.conversation, has_room), loss};
}

std::optional<std::size_t> less_crowded(std::span<const Site> sites, std::size_t home, std::uint64_t conversation) {
  const auto crowding = [](const Site& site, std::size_t load) { return fullness(load, site.capacity) / site.weight; };
  const Site& from = sites[home];
  const auto gains = [&](const Site& site) {
    return tolerated_skew * crowding(site, site.load + 1) <= crowding(from, from.load);
  };
  if (from.load < 2 || from.load * 2 <= from.capacity || std::ranges::none_of(sites, gains)) return std::nullopt;
  return highest(sites, conversation, gains);
}

}  // namespace warmline::router
