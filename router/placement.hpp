#pragma once

#include <span>

#include "router/cost.hpp"
#include "router/fleet.hpp"

namespace warmline::router {

// A slot's state id in the tree of frontiers.
inline StateId slot_state(std::size_t worker, std::size_t slot) { return (StateId{worker} << 20U) | slot; }

// All that a placement may look at.
struct FleetView {
  std::span<const WorkerState> workers;
  const PrefixTree& frontiers;
  const Catalog& catalog;
  const ResumeRules& rules;
  const SavePolicy& policy;
  Seconds now;
  const CacheModel& caches;
  const CostTerms& terms;
  const Arrivals& arrivals;
};

struct Choice {
  std::size_t worker = 0;
  std::size_t rank = 0;
  std::optional<std::size_t> slot;
  bool wait = false;  // for this slot or worker, which is not free yet
  Plan plan;
  Estimate estimate;
  std::optional<std::size_t> cached;  // by events
  std::optional<Reason> moved;        // as in Grant
  bool is_held = false;               // it waits for room in the cache
};

// The option that costs the fewest expected seconds, for a request that has been queued for `waited`. Nothing if no
// worker can take it now or is worth waiting for.
std::optional<Choice> place(const RouteRequest& request, const FleetView& fleet, Seconds waited = {});

// The worker on which every replica would agree for a conversation, as its `site`. Nothing if some worker has slots,
// since those are known better.
std::optional<Destination> agreed_worker(Home home, std::span<const std::size_t> avoid,
                                         std::span<const WorkerState> workers);

// The worker that should prefill the prompt for the chosen one, if that pays and neither has to wait.
std::optional<Choice> place_prefill(const RouteRequest& request, const FleetView& fleet, const Choice& decoder);

Tally count_slots(const WorkerState& worker);

// A worker that has joined again with other settings has two entries, of which this prefers the one that is up.
const WorkerState* find_worker(std::span<const WorkerState> workers, std::uint64_t id);

// Whether it could take the request, whatever its role.
bool is_available(const RouteRequest& request, std::span<const WorkerState> workers, std::size_t index);
bool is_eligible(const RouteRequest& request, std::span<const WorkerState> workers, std::size_t index);

}  // namespace warmline::router
