#include "workers/launch/fit/sizing.hpp"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <map>
#include <tuple>

namespace warmline::workers {
namespace {

constexpr std::size_t shortest_context = 4096;  // as the engine has it
constexpr std::size_t context_step = 1024;
constexpr std::size_t usual_helpers = 2;  // an embedder and a reranker

double free_bytes(const Room& room, std::size_t first, std::size_t count) {
  double sum = 0;
  for (std::size_t i = first; i < first + count; ++i) sum += static_cast<double>(room.devices[i].free_bytes);
  return sum;
}

// What the replica with the least memory has, on so many cards, while no other model is loaded.
double replica_room(const Claim& claim, std::size_t cards, const Room& room) {
  const std::size_t count = room.devices.size();
  if (claim.replicas * cards <= count) return free_bytes(room, (claim.replicas - 1) * cards, cards);
  const std::size_t sharers = ((claim.replicas * cards) + count - 1) / count;
  return free_bytes(room, count - cards, cards) / static_cast<double>(sharers);
}

// The usual size, on the fewest cards that hold it.
Size usual_size_in(const Claim& claim, const Room& room) {
  Size size = claim.usual_size();
  if (claim.takes_all_cards) size.cards = room.devices.size();
  while (static_cast<double>(claim.bytes(size)) > replica_room(claim, size.cards, room) &&
         (size.cards + 1) * claim.replicas <= room.devices.size())
    ++size.cards;
  return size;
}

double usual_bytes(const Claim& claim, const Room& room) {
  return static_cast<double>(claim.bytes(usual_size_in(claim, room)) * claim.replicas);
}

// A model, and the largest set of others that can be loaded beside it, each at its usual size.
struct Company {
  double spare = 0;          // bytes; less than none if they do not fit
  std::size_t flexible = 0;  // models whose context is to be chosen
  std::size_t cards = 0;
  bool is_known = true;
};

// Neither a helper nor a kept model takes turns with others for memory, so room is left for them at any cost.
Company company_of(const Claim& claim, const Room& room) {
  const auto is_pinned = [](const Claim& each) { return each.is_kept || each.group == config::helper_group; };
  Company company{.spare = free_bytes(room, 0, room.devices.size())};
  std::map<std::string, std::size_t> members;
  const auto add = [&](const Claim& each) {
    company.spare -= usual_bytes(each, room);
    company.flexible += each.context ? 0 : 1;
    company.cards += each.replicas * usual_size_in(each, room).cards;
    company.is_known = company.is_known && each.is_known;
    ++members[each.group];
  };
  add(claim);
  std::vector<Claim> others = room.others;
  std::ranges::sort(others, std::greater(), [&](const Claim& other) {
    return std::tuple(other.is_kept, is_pinned(other), !other.is_known, usual_bytes(other, room));
  });
  for (const Claim& other : others) {
    const bool has_place = other.is_kept || members[other.group] < places_in(other.group, room.loading);
    if (has_place && (is_pinned(claim) || is_pinned(other) || usual_bytes(other, room) <= company.spare)) add(other);
  }
  return company;
}

// The bytes that one replica may take beside that company.
double allowance_of(const Claim& claim, const Size& usual, const Room& room) {
  const std::size_t count = room.devices.size();
  const auto usual_use = static_cast<double>(claim.bytes(usual));
  double most = replica_room(claim, usual.cards, room);
  if (room.is_host_memory) most = std::min(most, std::max(usual_use, most / 2));  // other programs live there too
  const Company company = company_of(claim, room);
  if (!company.is_known) most = std::min(most, usual_use);
  if (company.cards <= count) return most;
  // Spare memory on another card is of no use.
  const double spare = claim.replicas * usual.cards >= count ? company.spare : std::min(company.spare, 0.0);
  const std::size_t sharers = std::max<std::size_t>(company.flexible, 1) * claim.replicas;
  return std::min(most, usual_use + (spare / static_cast<double>(sharers)));
}

std::size_t longest_within(const Claim& claim, Size size, double allowance) {
  size.context = claim.context.value_or(claim.longest);
  const double excess = static_cast<double>(claim.bytes(size)) - allowance;
  if (excess <= 0) return size.context;
  if (claim.context) return 0;
  return shortened(size, claim.use.per_token, static_cast<std::uint64_t>(std::ceil(excess))).value_or(0);
}

std::optional<Size> size_within(const Claim& claim, const Size& usual, double allowance) {
  Size size = usual;
  size.context = longest_within(claim, size, allowance);
  if (size.context < usual.context && !claim.slots) {
    size.slots = 1;
    size.context = longest_within(claim, size, allowance);
  }
  return size.context > 0 ? std::optional(size) : std::nullopt;
}

Size size_beside_others(const Claim& claim, const Size& usual, const Room& room) {
  if (const auto size = size_within(claim, usual, allowance_of(claim, usual, room))) return *size;
  const double alone = std::min(replica_room(claim, usual.cards, room), static_cast<double>(claim.bytes(usual)));
  return size_within(claim, usual, alone).value_or(Size{claim.slots.value_or(1), usual.context, usual.cards});
}

}  // namespace

Size Claim::usual_size() const { return {slots.value_or(2), context.value_or(std::min(longest, usual_context))}; }

std::size_t places_in(const std::string& group, const std::optional<config::Loading>& loading) {
  if (!loading) return SIZE_MAX;
  if (group.empty()) return loading->max_models;
  const auto found = std::ranges::find(loading->groups, group, &config::Group::name);
  return found == loading->groups.end() ? usual_helpers : found->max_models;
}

Size choose_size(const Claim& claim, const Room& room) {
  const Size usual = usual_size_in(claim, room);
  const Size size = size_beside_others(claim, usual, room);
  if (size.context >= usual.context) return size;
  // An agent cannot work with a short context, while a helper is small enough to run on the CPU.
  Room without_helpers = room;
  std::erase_if(without_helpers.others, [](const Claim& c) { return c.group == config::helper_group && !c.is_kept; });
  const std::size_t context = std::min(size_beside_others(claim, usual, without_helpers).context, usual.context);
  return {size.slots, std::max(size.context, context), size.cards};
}

std::optional<std::size_t> shortened(const Size& size, std::uint64_t per_token, std::uint64_t shortfall) {
  const std::uint64_t in_all_slots = per_token * size.slots;
  if (in_all_slots == 0) return std::nullopt;
  const std::uint64_t tokens = (shortfall + in_all_slots - 1) / in_all_slots;
  if (tokens + shortest_context > size.context) return std::nullopt;
  return (size.context - tokens) / context_step * context_step;
}

}  // namespace warmline::workers
