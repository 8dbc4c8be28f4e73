#include "router/router.hpp"

namespace warmline::router {
namespace {

// Without the engine's own clock, a first token times the prefill only if nothing else was in its way.
std::optional<Timed> timed_prefill(const Grant& grant, const Booking& booking, const Observation& seen) {
  if (seen.prefill) return seen.prefill;
  const Plan* plan = grant.slot ? &grant.slot->plan : nullptr;
  const bool prepared = plan != nullptr && (plan->save || plan->restore || !plan->marks.empty());
  if (!booking.prefilled || !booking.alone || prepared || !seen.cached_tokens) return std::nullopt;
  return Timed{*seen.prompt_tokens - std::min(*seen.cached_tokens, *seen.prompt_tokens),
               booking.ready - booking.granted};
}

}  // namespace

void Router::observe(const Grant& grant, const Observation& seen) {
  Worker& worker = workers_[grant.worker];
  const Booking* booking = worker.workload.find(grant.id);
  if (booking == nullptr || grant.epoch != worker.epoch) return;
  Speeds& speeds = worker.speeds;
  if (seen.prompt_tokens && terms_.learn_prefill) {
    const std::size_t end = *seen.prompt_tokens;
    if (const auto timed = timed_prefill(grant, *booking, seen)) {
      speeds.prefill.add(end - std::min(end, timed->tokens), end, timed->took);
    }
  }
  share_speeds(worker);

  if (!seen.cached_tokens || !terms_.learn_hits) return;
  const Estimate& estimate = booking->estimate;
  // The prompt's size may have been a guess.
  const std::size_t predicted =
      estimate.resume * seen.prompt_tokens.value_or(estimate.length) / std::max<std::size_t>(estimate.length, 1);
  if (grant.slot) {
    (grant.slot->plan.restore ? speeds.restored : speeds.live).add(predicted, *seen.cached_tokens);
  } else {
    caches_.correct(grant.worker, estimate.age, predicted, *seen.cached_tokens);
  }
}

void Router::observe_file(std::size_t worker, Timed moved) {
  if (terms_.learn_files) workers_[worker].speeds.file.add(moved.took.count(), static_cast<double>(moved.tokens));
}

void Router::note_arrival(const RouteRequest& request, Seconds now) {
  const auto home = request.continues ? find_worker(workers_, request.affinity) : nullptr;
  const auto just_ended = [&](const Slot& slot) {
    const bool settling = slot.phase == Phase::upkeep && !slot.had_upkeep;
    const Ending ending = settling ? Ending::of(slot.frontier, now) : slot.ending;
    return now - ending.time < Arrivals::moment && ending.precedes(request.prompt);
  };
  arrivals_[request.model].arrived(request.continues, home != nullptr && std::ranges::any_of(home->slots, just_ended));
}

// A worker that has not been measured would otherwise look far better or worse than its siblings.
void Router::share_speeds(const Worker& measured) {
  for (Worker& worker : workers_) {
    if (worker.model != measured.model || &worker == &measured) continue;
    worker.speeds.prefill.guess(measured.speeds.prefill);
    worker.speeds.file.guess(measured.speeds.file.value());
    worker.speeds.reply.guess(measured.speeds.reply.value());
  }
}

}  // namespace warmline::router
