#include "router/router.hpp"

namespace warmline::router {
namespace {

// In tokens. Less than these is mostly fixed cost.
constexpr std::size_t least_timed_reply = 8;
constexpr std::size_t least_scaled_prompt = 256;
// A longer pause counts as this one in the mean, which a few of hours would otherwise rule.
constexpr Seconds long_pause{60};
// The least chance of another turn, for a conversation that has come back before.
constexpr double returner_chance = 0.8;

// Without the engine's own clock, a first token times the prefill only if nothing else was in its way.
std::optional<Timed> timed_prefill(const Grant& grant, const Booking& booking, const Observation& seen) {
  if (seen.prefill) return seen.prefill;
  const Plan* plan = grant.slot ? &grant.slot->plan : nullptr;
  const bool prepared = plan != nullptr && (plan->save || plan->restore || !plan->marks.empty());
  if (!booking.prefilled || !booking.timed || prepared || !seen.cached_tokens) return std::nullopt;
  return Timed{*seen.prompt_tokens - std::min(*seen.cached_tokens, *seen.prompt_tokens),
               booking.ready - booking.started};
}

// The estimate's fetch in the engine's own tokens, since the prompt's size may have been a guess.
Fetch counted_fetch(const Estimate& estimate, const Observation& seen) {
  Fetch fetch = estimate.fetch;
  for (std::size_t* position : {&fetch.from, &fetch.host_end, &fetch.to})
    *position = *position * seen.prompt_tokens.value_or(estimate.length) / std::max<std::size_t>(estimate.length, 1);
  return fetch;
}

// Whether the engine read a prefix from a lower tier. Nothing if its count cannot tell, as for a prefix that other
// conversations have too.
std::optional<bool> was_fetched(const Estimate& estimate, const Observation& seen) {
  constexpr std::size_t least_fetch = 128;
  const Fetch fetch = counted_fetch(estimate, seen);
  const std::size_t shared = fetch.origin ? estimate.shared * fetch.to / estimate.fetch.to : 0;
  const std::size_t start = std::max(fetch.from, shared);
  if (!seen.cached_tokens || fetch.to < start + least_fetch) return std::nullopt;
  return *seen.cached_tokens * 2 >= start + fetch.to;
}

// The workers of two groups turn out to read each other's KV.
void merge_groups(std::span<WorkerState> workers, Offload& reader, Offload& holder, std::uint64_t fresh_group) {
  if (holder.group() == 0) holder.join(fresh_group);
  const std::uint64_t former = reader.group();
  for (WorkerState& worker : workers) {
    if (&worker.offload == &reader || (former != 0 && worker.offload.group() == former))
      worker.offload.join(holder.group());
  }
  holder.learn_hit(Origin::sibling, 0, true);
}

}  // namespace

void Router::observe(const Grant& grant, const Observation& seen, Seconds now) {
  WorkerState& worker = workers_[grant.worker];
  Rank& rank = worker.ranks[grant.rank];
  Booking* booking = rank.workload.find(grant.id);
  if (booking == nullptr || grant.epoch != worker.epoch) return;
  Visit& visit = booking->visit;
  Speeds& speeds = worker.speeds;
  const Estimate& estimate = booking->estimate;
  const std::optional<bool> fetched = was_fetched(estimate, seen);
  if (seen.prompt_tokens && terms_.learn_prefill) {
    const std::size_t end = *seen.prompt_tokens;
    const std::optional<Timed> timed = fetched == true ? seen.prefill : timed_prefill(grant, *booking, seen);
    if (timed) {
      speeds.prefill.add(end - std::min(end, timed->tokens), end, timed->took);
      speeds.restore.note_prefill(timed->took);
      speeds.save.note_prefill(timed->took);
    }
    if (fetched == true && booking->prefilled && booking->timed && speeds.prefill.measured()) {
      Fetch read = counted_fetch(estimate, seen);
      read.to = seen.cached_tokens.value();
      worker.offload.learn_time(read, booking->ready - booking->started - speeds.prefill.time(read.to, end));
    }
  }
  if (visit.batch > 0 && seen.completion_tokens >= least_timed_reply) {
    const auto batch = static_cast<double>(visit.batch + rank.workload.answering() + rank.foreign()) / 2;
    speeds.slowdown.add(batch, (now - booking->ready) / static_cast<double>(*seen.completion_tokens));
  }
  share_speeds(worker);
  if (seen.prompt_tokens && visit.guessed_tokens >= least_scaled_prompt) {
    arrivals_.token_scale.add(static_cast<double>(*seen.prompt_tokens), static_cast<double>(visit.guessed_tokens));
  }
  if (seen.prompt_tokens && !grant.slot) {
    const std::size_t all = *seen.prompt_tokens + seen.completion_tokens.value_or(0);
    visit.tokens = all - std::min(all, booking->estimate.shared);
  }

  if (!seen.cached_tokens || !terms_.learn_hits) return;
  if (const Fetch& fetch = estimate.fetch; fetched && fetch.origin) {
    Offload& holder = workers_[fetch.holder].offload;
    const bool is_stranger = fetch.origin == Origin::sibling && fetch.chance == 0;
    // Declared groups are odd.
    if (is_stranger && *fetched && worker.offload.may_join(holder))
      merge_groups(workers_, worker.offload, holder, 2 * grant.id);
    if (*fetched || !is_stranger) worker.offload.learn_hit(*fetch.origin, fetch.age, *fetched);
  }
  // The prompt's size may have been a guess.
  const std::size_t predicted = (estimate.resume - estimate.fetch.likely_tokens()) *
                                seen.prompt_tokens.value_or(estimate.length) /
                                std::max<std::size_t>(estimate.length, 1);
  if (grant.slot) {
    (grant.slot->plan.restore ? speeds.restored : speeds.live).add(predicted, *seen.cached_tokens);
  } else {
    caches_.correct({grant.worker, grant.rank}, estimate.age, predicted, *seen.cached_tokens);
    // A small loss may be a reply that was respelled.
    const std::size_t kept = *seen.cached_tokens - std::min(*seen.cached_tokens, estimate.shared);
    const std::size_t left = std::min(visit.left_tokens, visit.tokens);
    // An edited history misses in a cache of any size.
    const bool was_evicted = kept * 2 < left && *seen.cached_tokens * 2 < predicted;
    if (fetched != true && left > least_scaled_prompt && (was_evicted || kept * 10 > left * 9))
      rank.resting.learn(visit.depth, was_evicted ? left - kept : 0);
  }
}

Visit Router::visit(const RouteRequest& request, const Choice& choice, Seconds arrived) {
  Rank& rank = workers_[choice.worker].ranks[choice.rank];
  Visit out{.conversation = request.conversation};
  if (!workers_[choice.worker].pinned()) {
    out.guessed_tokens = request.is_counted ? 0 : request.estimated_tokens;
    out.tokens = choice.estimate.length - choice.estimate.shared;
    out.streams = request.streams;
  }
  const auto rested = request.opens() ? std::nullopt : rank.resting.find(request.conversation);
  if (!rested) return out;
  out.left_tokens = rested->entry.tokens;
  out.depth = choice.estimate.shared + rank.pinned_tokens() + rested->newer_tokens + out.left_tokens;
  out.pause = std::max(arrived - rested->entry.ended, Seconds{});
  arrivals_.pause.add(std::min(*out.pause, long_pause).count());
  rank.resting.wake(request.conversation);
  return out;
}

void Router::leave(const Grant& grant, const Booking& booking, Seconds now) {
  WorkerState& worker = workers_[grant.worker];
  const Seconds reply = std::max(now - booking.ready, Seconds{});
  worker.speeds.reply.add(reply.count());
  Rank& rank = worker.ranks[grant.rank];
  const Seconds stalled = std::clamp(rank.workload.worked(now) - booking.worked, Seconds{}, reply);
  worker.speeds.decoding.add((reply - stalled).count());
  if (grant.epoch != worker.epoch) return;
  const Visit& visit = booking.visit;
  const Arrivals& arrivals = arrivals_;
  const double chance = visit.pause ? std::max(arrivals.continuing(), returner_chance) : arrivals.continuing();
  const Seconds usual(arrivals.pause.value());
  rank.resting.rest({visit.conversation, visit.tokens, now, visit.pause.value_or(usual), reply,
                     visit.conversation == 0 ? 0 : chance});
}

void Router::observe_load(CacheId cache, const LoadReport& report) {
  WorkerState& worker = workers_[cache.worker];
  if (cache.rank < worker.shape.ranks) worker.ranks[cache.rank].hear(report);
}

void Router::observe_event(CacheId cache, const KvEvent& event) {
  WorkerState& worker = workers_[cache.worker];
  if (cache.rank >= worker.shape.ranks) return;
  caches_.apply(cache, event);
  if (event.kind != KvEvent::Kind::cleared) return;
  caches_.clear(cache);
  worker.ranks[cache.rank].resting.clear();
}

void Router::observe_file(std::size_t worker, Timed moved) {
  if (!terms_.learn_files) return;
  Speeds& speeds = workers_[worker].speeds;
  speeds.restore.add(moved.tokens, moved.took);
  speeds.save.guess(speeds.restore);
}

void Router::observe_save(std::size_t worker, Timed moved) {
  Speeds& speeds = workers_[worker].speeds;
  speeds.save.add(moved.tokens, moved.took);
  speeds.restore.guess(speeds.save);
}

void Router::note_arrival(const RouteRequest& request, Seconds now) {
  const auto home = request.continues ? find_worker(workers_, request.affinity) : nullptr;
  const auto just_ended = [&](const Slot& slot) {
    const bool settling = slot.phase == Phase::upkeep && !slot.had_upkeep;
    const Ending ending = settling ? Ending::of(slot.frontier, now) : slot.ending;
    return now - ending.time < Arrivals::moment && ending.precedes(request.prompt);
  };
  arrivals_.arrived(request.continues, home != nullptr && std::ranges::any_of(home->slots, just_ended));
}

// A worker that has not been measured would otherwise look far better or worse than its siblings.
void Router::share_speeds(const WorkerState& measured) {
  for (WorkerState& worker : workers_) {
    if (&worker == &measured) continue;
    worker.speeds.prefill.guess(measured.speeds.prefill);
    worker.speeds.restore.guess(measured.speeds.restore);
    worker.speeds.save.guess(measured.speeds.save);
    worker.offload.guess_times(measured.offload);
    worker.speeds.reply.guess(measured.speeds.reply.value());
    worker.speeds.decoding.guess(measured.speeds.decoding.value());
  }
}

}  // namespace warmline::router
