#include "proxy/models/model_loop.hpp"

#include <algorithm>
#include <utility>

namespace warmline::proxy {

Effects ModelLoop::step(const Facts& facts, const config::Config& config, Seconds now) {
  const auto takes_turns = [&](const auto& entry) {
    return facts.workers.at(entry.first).is_up && entry.second.status().membership == Membership::member;
  };
  Effects effects;
  const auto serving = std::ranges::count_if(workers, takes_turns);
  const bool expects_newcomer = std::ranges::any_of(
      workers, [](const auto& entry) { return !entry.second.is_launched() && entry.second.status().is_newcomer(); });
  for (auto& entry : workers) {
    WorkerFacts its = facts.workers.at(entry.first);
    its.has_substitute = serving > (takes_turns(entry) ? 1 : 0);
    its.expects_newcomer = expects_newcomer;
    entry.second.step(its, config, facts.load.demand.waiting_since.has_value(), now, effects);
  }
  load.step(facts.load, now, effects);
  const auto is_checked = [](const auto& entry) { return entry.second.status().is_checked; };
  if (config.handover.enabled && facts.identities && std::ranges::all_of(workers, is_checked) &&
      std::exchange(reviewed_identities, facts.identities) != facts.identities)
    effects.push_back({Effect::Kind::redo_snapshots});
  return effects;
}

}  // namespace warmline::proxy
