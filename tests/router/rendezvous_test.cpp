#include "router/rendezvous.hpp"

#include <algorithm>
#include <random>
#include <vector>

#include <gtest/gtest.h>

namespace warmline::router {
namespace {

std::vector<Site> idle_sites(std::size_t count) {
  std::mt19937_64 random(1);
  std::vector<Site> sites(count);
  for (Site& site : sites) site = {.place = random(), .capacity = 4};
  return sites;
}

std::uint64_t place_for(const std::vector<Site>& sites, const Home& known) {
  return sites[rendezvous(sites, known).site].place;
}

TEST(Rendezvous, ConversationsSpreadEvenlyAndOnlyThoseOfALostSiteMove) {
  const std::vector<Site> all = idle_sites(10);
  const std::vector<Site> rest(all.rbegin(), all.rend() - 1);
  std::vector<int> shares(all.size());
  std::mt19937_64 random(2);
  for (int i = 0; i < 10'000; ++i) {
    const Home known{.conversation = random()};
    const std::size_t site = rendezvous(all, known).site;
    ++shares[site];
    ASSERT_EQ(place_for(rest, known) == all[site].place, site != 0);
  }
  for (const int share : shares) EXPECT_NEAR(share, 1000, 120);
}

TEST(Rendezvous, LoadStaysWithinAQuarterOfTheMeanEvenIfAllOpenAlike) {
  std::vector<Site> sites = idle_sites(10);
  for (int i = 0; i < 400; ++i) ++sites[rendezvous(sites, {.conversation = 7}).site].load;
  EXPECT_LE(std::ranges::max(sites, {}, &Site::load).load, 51U);
}

TEST(Rendezvous, ConversationsLeaveCrowdedSitesUntilAllAreAlikeAndThenStay) {
  std::vector<Site> sites = idle_sites(3);
  sites[0].load = 30;
  sites[2].capacity *= 2;
  std::size_t moves = 0;
  for (std::uint64_t conversation = 0; conversation < 300; ++conversation) {
    const std::size_t home = conversation % 3;
    const std::optional<std::size_t> to = less_crowded(sites, home, conversation);
    if (!to) continue;
    --sites[home].load;
    ++sites[*to].load;
    ++moves;
  }
  EXPECT_LE(sites[0].load, 10U);
  EXPECT_GT(sites[2].load, sites[1].load);
  EXPECT_LE(moves, 26U);
  sites = idle_sites(2);
  sites[0].load = sites[0].capacity / 2;
  EXPECT_EQ(less_crowded(sites, 0, 1), std::nullopt);
}

TEST(Rendezvous, AConversationWaitsAtAFullHomeAndLeavesASwampedOne) {
  std::vector<Site> sites = idle_sites(3);
  const std::size_t first = rendezvous(sites, {.conversation = 7}).site;
  const Home known{.conversation = 7, .place = sites[first].place, .continues = true};
  const Home forgotten{.conversation = 7, .continues = true};
  sites[first].load = 16;
  EXPECT_NE(rendezvous(sites, {.conversation = 7}).site, first);
  EXPECT_EQ(rendezvous(sites, known).site, first);
  EXPECT_EQ(rendezvous(sites, forgotten).site, first);
  sites[first].load = 17;
  EXPECT_NE(rendezvous(sites, known).site, first);
  EXPECT_EQ(rendezvous(sites, known).loss, Reason::slot_busy);
  for (Site& site : sites) site.load += 10;
  EXPECT_EQ(rendezvous(sites, known).site, first);
  EXPECT_EQ(rendezvous(sites, {.conversation = 7, .place = 1}).loss, Reason::worker_lost);
}

}  // namespace
}  // namespace warmline::router
