#include "router/queue/deferral.hpp"

namespace warmline::router {
namespace {

// How long a request yields to conversations that come straight back, per second that replacing one would take.
constexpr double linger_per_swap = 8;
constexpr double hold_per_swap = 4;
// With less before it, work is sent on, so that the engine does not run dry.
constexpr Seconds least_backlog{0.4};
// Shorter work may keep passing a held request, which without this bound would starve.
constexpr Seconds longest_passing{120};
// Half of the default time in the queue.
constexpr Seconds longest_deferral{300};

}  // namespace

// An engine that is still prefilling would not start this work any sooner, and here shorter work can pass it.
// Nothing is held back from what may be a whole fleet.
bool Deferral::behind_prefill(const Choice& choice) const {
  const WorkerState& worker = fleet.workers[choice.worker];
  const Rank& rank = worker.ranks[choice.rank];
  const bool is_one_engine = worker.pinned() || (!worker.shape.is_fleet && rank.is_one_engine());
  // A stream's first token corrects a guessed speed at once.
  const bool is_timed = worker.speeds.prefill.measured() || request.streams;
  if (!fleet.terms.holding || choice.estimate.work <= hesitation || !is_one_engine || !is_timed) return false;
  if (rank.workload.backlog(fleet.now) <= least_backlog) return false;
  // Overdue requests still go one at a time. Sent together, they would put every warm turn behind them all.
  return waited < longest_passing || (waited < longest_deferral && rank.workload.has_longer(hesitation, fleet.now));
}

// Letting a cold conversation in costs its prefill, and that of the one that it pushes out. The bound keeps such swaps
// to a part of the engine's time, however many wait.
bool Deferral::for_working_set(const Choice& choice) const {
  const WorkerState& worker = fleet.workers[choice.worker];
  const auto waiting = static_cast<double>(1 + worker.ranks[choice.rank].claims.count);
  return waited < std::min(request.max_hold, hold_per_swap * waiting * choice.estimate.work);
}

// Agents often send their next turn at once. A moment's wait then spares moving their state out and in again.
bool Deferral::for_return(const Choice& choice, std::size_t destroyed) const {
  const double chance = fleet.arrivals.straight_back();
  if (!fleet.terms.lingering || chance < 0.5 || destroyed == 0 || waited >= patience) return false;
  const WorkerState& worker = fleet.workers[choice.worker];
  const Frontier& frontier = worker.slots[*choice.slot].frontier;
  const Speeds& speeds = worker.speeds;
  Seconds swap = speeds.prefill.time(0, destroyed);
  if (worker.shape.identity)
    swap = std::min(swap, speeds.save.time(frontier.size()) + speeds.restore.time(frontier.size()));
  return fleet.now - frontier.used < Arrivals::moment && chance * swap > Arrivals::moment / 4 &&
         waited < linger_per_swap * swap;
}

// While another request prefills and saves a shared block, this one need not prefill it too. The save may fail, so
// the wait is bounded by the prefill that it spares.
bool Deferral::for_block(const Choice& choice, std::span<const Match> matches) const {
  const std::vector<Mark>& marks = choice.plan.marks;
  const auto block = std::ranges::find(marks, MarkKind::shared_block, &Mark::kind);
  if (block == marks.end() || block->position <= choice.plan.resume + few_tokens) return false;
  const WorkerState& worker = fleet.workers[choice.worker];
  const auto saves_it = [&](Match match) {
    const auto [w, s] = where(match);
    const Slot& slot = fleet.workers[w].slots[s];
    return match.shared >= request.block_end && slot.saves_block && slot.phase == Phase::serving &&
           fleet.workers[w].shape.identity == worker.shape.identity;
  };
  const PrefillCurve& curve = worker.speeds.prefill;
  const Seconds bound = curve.measured() ? 2 * curve.time(choice.plan.resume, block->position) : patience;
  return bound <= longest_deferral && waited < bound && std::ranges::any_of(matches, saves_it);
}

// A slot that serves one fork of a history cannot be saved. Once it is free, the next fork takes it over and has it
// saved for the rest. The wait is bounded by the prefill that it spares, and not begun if replies take longer.
bool Deferral::for_fork(const Choice& choice, std::span<const Match> matches) const {
  const WorkerState& worker = fleet.workers[choice.worker];
  if (!request.continues || !request.prompt.exact || !worker.shape.identity || matches.empty()) return false;
  const Match deepest = matches.front();
  const auto [w, s] = where(deepest);
  const WorkerState& holder = fleet.workers[w];
  const Slot& slot = holder.slots[s];
  const bool is_sibling = deepest.shared < slot.frontier.prompt && deepest.shared < request.prompt.history_end;
  if (slot.phase == Phase::idle || !is_sibling || !is_available(request, fleet.workers, w)) return false;
  if (deepest.shared < std::max(choice.plan.resume, request.block_end) + fleet.policy.mark_gap) return false;
  const Seconds bound =
      std::clamp(2 * worker.speeds.prefill.time(choice.plan.resume, deepest.shared), hesitation, longest_deferral);
  return waited < bound && (!holder.speeds.reply.measured() || Seconds(holder.speeds.reply.value()) < bound);
}

}  // namespace warmline::router
