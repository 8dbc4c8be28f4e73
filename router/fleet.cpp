#include "router/fleet.hpp"

#include <cmath>
#include <limits>

#include "router/placement.hpp"

namespace warmline::router {
namespace {

std::uint64_t hash_tail(const Tokens& tokens, std::size_t end) {
  constexpr std::size_t tail_tokens = 128;
  std::uint64_t hash = 0;
  for (std::size_t at = end - std::min(end, tail_tokens); at < end; ++at)
    hash = (hash * 1'000'003) + static_cast<std::uint32_t>(tokens[at]);
  return hash;
}

}  // namespace

Ending Ending::of(const Frontier& frontier, Seconds now) {
  if (!frontier.tokens) return {};
  const std::size_t prompt = std::min(frontier.prompt, frontier.size());
  return {now, prompt, hash_tail(*frontier.tokens, prompt)};
}

bool Ending::precedes(const Prompt& next) const {
  return prompt > 0 && prompt <= next.size() && hash_tail(*next.tokens, prompt) == tail;
}

std::size_t WorkerState::load() const {
  const auto serving = [](const Slot& slot) { return slot.phase == Phase::serving; };
  return unslotted + static_cast<std::size_t>(std::ranges::count_if(slots, serving));
}

std::size_t WorkerState::foreign() const {
  std::size_t all = 0;
  for (const Rank& rank : ranks) all += rank.foreign();
  return all;
}

bool WorkerState::has_spare_capacity() const {
  constexpr double most_kv_used = 0.8;
  if (load() + foreign() == 0) return true;
  if (is_at_limit() || (pinned() ? unslotted > 0 || tally.idle == 0 : shape.slots > 0)) return false;
  return std::ranges::all_of(std::span(ranks).first(std::min(shape.ranks, ranks.size())), [](const Rank& rank) {
    const LoadReport report = rank.report().value_or(LoadReport());
    return report.waiting == 0 && report.kv_used < most_kv_used && (rank.seats() == 0 || rank.load() < rank.seats());
  });
}

bool WorkerState::is_full(std::size_t rank) const {
  return is_at_limit() || (shape.slots > 0 ? tally.load >= shape.slots : !shape.is_fleet && ranks[rank].is_full());
}

Tally count_slots(const WorkerState& worker) {
  Tally tally{.load = worker.load()};
  double least = std::numeric_limits<double>::infinity();
  for (std::size_t index = 0; index < worker.slots.size(); ++index) {
    const Slot& slot = worker.slots[index];
    if (slot.phase != Phase::idle) {
      tally.leased_tokens = std::min(tally.leased_tokens, slot.frontier.size());
      continue;
    }
    ++tally.idle;
    // The logarithm of size times the chance of a return, which keeps its order as time passes.
    const double worth = std::log2(static_cast<double>(slot.frontier.size())) + slot.frontier.used / return_half_life;
    if (worth >= least) continue;
    least = worth;
    tally.spare = index;
    tally.spare_tokens = slot.frontier.size();
    tally.spare_used = slot.frontier.used;
    tally.spare_saved = slot.saved;
  }
  return tally;
}

}  // namespace warmline::router
