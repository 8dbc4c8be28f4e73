#include "router/router.hpp"

#include <ranges>

#include "router/queue/deferral.hpp"
#include "router/slots/payoff.hpp"

namespace warmline::router {
namespace {

// The engine moves a slot to its RAM cache on the same condition: less than half of it would stay.
bool evicts(const RouteRequest& request, const Frontier& frontier) {
  if (frontier.size() <= few_tokens) return false;
  const bool comparable = request.prompt.tokens && frontier.scope == request.scope;
  const std::size_t shared = comparable ? common_prefix(*frontier.tokens, *request.prompt.tokens) : 0;
  return shared * 2 < frontier.size() && (frontier.prompt == 0 || shared < frontier.prompt);
}

}  // namespace

FleetView Router::view(Seconds now) const {
  return {workers_, frontiers_, catalog_, rules_, policy_, now, caches_, terms_, arrivals_};
}

std::optional<Choice> Router::preview(const RouteRequest& request, Seconds now) const {
  return place(request, view(now));
}

std::size_t Router::add_worker(std::uint64_t id, const WorkerSettings& settings) {
  if (free_indices_.empty()) {
    free_indices_.push_back(workers_.size());
    workers_.emplace_back();
  }
  const std::size_t index = free_indices_.back();
  free_indices_.pop_back();
  workers_[index] = {.id = id, .settings = settings, .offload = workers_[index].offload};
  return index;
}

void Router::forget_worker(std::size_t worker) {
  for (Waiter& waiter : queue_) {
    if (waiter.choice && waiter.choice->worker == worker) waiter.choice.reset();
  }
  workers_[worker] = {.offload = workers_[worker].offload};  // its siblings can still read what it stored
  free_indices_.push_back(worker);
}

void Router::drop_slots(std::size_t worker) {
  for (std::size_t slot = 0; slot < workers_[worker].slots.size(); ++slot) frontiers_.erase(slot_state(worker, slot));
  workers_[worker].slots.clear();
  ++workers_[worker].epoch;
  caches_.clear(worker);
  recount(worker);
}

void Router::start_worker(std::size_t worker, const WorkerShape& shape, std::vector<Frontier> frontiers) {
  drop_slots(worker);
  if (!workers_[worker].offload.restart(workers_[worker].id, shape.offload)) caches_.clear_former(worker);
  workers_[worker].shape = shape;
  workers_[worker].up = true;
  workers_[worker].speeds.live = workers_[worker].speeds.restored = {};
  std::vector<Rank>& ranks = workers_[worker].ranks;
  ranks.resize(std::max(ranks.size(), shape.ranks));
  for (Rank& rank : ranks) rank.forget(shape.kv_tokens);
  if (shape.pinning == Pinning::never) return;
  workers_[worker].slots.resize(shape.slots);
  frontiers.resize(shape.slots);
  for (std::size_t slot = 0; slot < shape.slots; ++slot) set_frontier(worker, slot, std::move(frontiers[slot]));
}

void Router::stop_worker(std::size_t worker) {
  drop_slots(worker);
  workers_[worker].up = false;
}

bool Router::is_drained(std::size_t worker) const {
  const WorkerState& state = workers_[worker];
  const auto done = [&](const Slot& slot) { return slot.phase == Phase::idle && (slot.idle_saved || !state.up); };
  return state.draining && state.unslotted == 0 && std::ranges::all_of(state.slots, done);
}

// The slot of a draining worker that is about to save this conversation, if that is quicker than a prefill elsewhere.
std::optional<StateId> Router::handover(const RouteRequest& request) const {
  for (std::size_t w = 0; w < workers_.size() && request.continues && request.prompt.tokens; ++w) {
    const WorkerState& worker = workers_[w];
    if (!worker.draining || !worker.up || !worker.shape.identity || worker.unslotted > 0) continue;
    for (std::size_t s = 0; s < worker.slots.size(); ++s) {
      const Slot& slot = worker.slots[s];
      const bool saving = slot.phase == Phase::upkeep || (slot.phase == Phase::idle && !slot.idle_saved);
      if (!saving || slot.frontier.scope != request.scope || !slot.frontier.tokens) continue;
      const std::size_t shared = common_prefix(*slot.frontier.tokens, *request.prompt.tokens);
      const bool is_its_own = shared >= policy_.min_tokens && shared * 2 > slot.frontier.size();
      if (is_its_own && save_pays(worker.speeds, 0, shared, SaveTime::in_use)) return slot_state(w, s);
    }
  }
  return std::nullopt;
}

void Router::note_asleep(std::size_t worker, Seconds now) {
  WorkerState& state = workers_[worker];
  Seconds last_used{};
  for (std::size_t slot = 0; slot < state.slots.size(); ++slot) {
    if (state.slots[slot].phase != Phase::idle || state.slots[slot].frontier.size() == 0) continue;
    last_used = std::max(last_used, state.slots[slot].frontier.used);
    set_frontier(worker, slot, {});
  }
  // No engine sleeps sooner, but the news may be older than the latest request.
  constexpr Seconds shortest{1};
  if (now - last_used >= shortest) state.stays_awake = std::min(state.stays_awake, now - last_used);
}

void Router::distrust_rewind(std::size_t worker, bool after_restore) {
  WorkerShape& shape = workers_[worker].shape;
  shape.restored_rewind = Rewind::checkpoints;
  if (!after_restore) shape.rewind = Rewind::checkpoints;
}

void Router::set_frontier(std::size_t worker, std::size_t slot, Frontier frontier) {
  Frontier& held = workers_[worker].slots[slot].frontier;
  if (held.tokens != frontier.tokens || held.scope != frontier.scope) {
    frontiers_.insert(slot_state(worker, slot), frontier.scope, frontier.tokens);
  }
  held = std::move(frontier);
  const std::size_t dropped =
      held.checkpoints.size() - std::min(held.checkpoints.size(), workers_[worker].shape.checkpoints);
  held.checkpoints.erase(held.checkpoints.begin(), held.checkpoints.begin() + static_cast<std::ptrdiff_t>(dropped));
  recount(worker);
}

std::size_t Router::held_tokens(const RouteRequest& request, Seconds now) const {
  if (!request.prompt.tokens) return 0;
  const TokenSpan tokens = *request.prompt.tokens;
  const std::vector<Match> live = frontiers_.matches(request.scope, tokens, 1);
  std::size_t held = live.empty() ? 0 : live.front().shared;
  for (const WorkerState& worker : workers_) {
    const WorkerShape& shape = worker.shape;
    if (!shape.identity) continue;
    held = std::max(held,
                    catalog_.lookup(request.scope, shape.identity, tokens, rules_, shape.restored_rewind, now).shared);
  }
  return held;
}

SharedSnapshot Router::likely_restore(const RouteRequest& request, Seconds now) const {
  if (!request.prompt.tokens || !request.prompt.exact) return nullptr;
  const TokenSpan tokens = *request.prompt.tokens;
  const std::vector<Match> live = frontiers_.matches(request.scope, tokens, 1);
  const std::size_t held = live.empty() ? 0 : live.front().shared;
  Restorable best{.resume = held + few_tokens};
  for (const WorkerState& worker : workers_) {
    const WorkerShape& shape = worker.shape;
    if (!shape.identity || !worker.takes_turns()) continue;
    Restorable found =
        catalog_.lookup(request.scope, shape.identity, tokens, rules_, shape.restored_rewind, now, shape.context);
    if (found.resume > best.resume && restore_pays(worker.speeds, found, held)) best = std::move(found);
  }
  return best.best;
}

// The decoder is booked with none of the prefill, and is chosen first so that nothing is queued between the two.
Grant Router::grant_split(const RouteRequest& request, Choice choice, Seconds now, Seconds waited) {
  std::optional<Choice> prefill = choice.slot ? std::nullopt : place_prefill(request, view(now), choice);
  if (!prefill || !enter_server(*prefill)) return grant(request, std::move(choice), now, waited);
  RouteRequest leg = request;
  leg.streams = false;
  leg.repeats = false;
  leg.continues = true;  // so it counts as no further user of its prefixes
  choice.estimate.work = {};
  Grant out = grant(leg, std::move(*prefill), now, waited);
  leg.continues = request.continues;
  leg.repeats = request.repeats;
  Grant decode = grant(leg, std::move(choice), now, waited);
  decode.prefill.push_back(std::move(out));
  return decode;
}

Grant Router::grant(const RouteRequest& request, Choice choice, Seconds now, Seconds waited) {
  WorkerState& worker = workers_[choice.worker];
  if (request.opens()) {
    latest_turn_ = std::max(latest_turn_, worker.next_turn);
    worker.next_turn = std::max(worker.next_turn, latest_turn_ - 1) + 1 / worker.settings.weight;
  }
  last_grants_[request.tenant] = worker.last_grant = ++grants_;
  if (choice.slot && worker.shape.pinning == Pinning::until_full &&
      evicts(request, worker.slots[*choice.slot].frontier)) {
    drop_slots(choice.worker);
    choice = {.worker = choice.worker, .plan = {.source = Source::cold}, .estimate = choice.estimate};
    choice.estimate.resume = 0;
  }
  Grant out{.worker = choice.worker, .epoch = worker.epoch, .source = choice.plan.source, .loss = choice.plan.loss};
  out.moved = choice.moved;
  out.id = grants_;
  out.rank = choice.rank;
  out.cached = choice.cached;
  Rank& rank = worker.ranks[choice.rank];
  std::size_t caches = 0;
  for (const WorkerState& other : workers_) caches += other.up ? other.shape.ranks : 0;
  arrivals_.booked(choice.estimate.work / static_cast<double>(std::max<std::size_t>(caches, 1)), now);
  arrivals_.contention.add((waited + rank.workload.backlog(now)).count(), choice.estimate.work.count());
  rank.workload.book(out.id, choice.estimate, now, visit(request, choice, now - waited));
  if (rank.foreign() > 0 || (rank.seats() > 0 && rank.load() >= rank.seats()))
    rank.workload.find(out.id)->timed = false;
  ++rank.requests;
  ++worker.requests;
  out.is_whole = !choice.slot || request.whole_worker;
  if (out.is_whole) lease_whole(out, choice.slot, now);
  if (!choice.slot) {
    const Estimate& estimate = choice.estimate;
    if (!worker.pinned()) {
      const std::size_t fresh = estimate.length - estimate.resume + estimate.fetch.likely_tokens();
      caches_.served({choice.worker, choice.rank}, {request.prefixes, fresh, request.opens(), now});
    }
    recount(choice.worker);
    return out;
  }
  Slot& slot = worker.slots[*choice.slot];
  if (choice.plan.restore) catalog_.pin(choice.plan.restore->key);
  out.slot = SlotLease{*choice.slot, slot.frontier, std::move(choice.plan)};
  slot = {.frontier = std::move(slot.frontier),
          .phase = out.slot->plan.save ? Phase::upkeep : Phase::serving,
          .saves_block = std::ranges::count(out.slot->plan.marks, MarkKind::shared_block, &Mark::kind) > 0,
          .leased = now,
          .ending = slot.ending};
  for (std::size_t other = 0; other < worker.slots.size() && !worker.shape.keeps_idle_slots; ++other) {
    if (worker.slots[other].phase == Phase::idle) set_frontier(choice.worker, other, {});
  }
  recount(choice.worker);
  if (slot.phase == Phase::serving && request.prompt.tokens) {
    Frontier coming = slot.frontier;
    coming.scope = request.scope;
    coming.started(request.prompt, worker.shape.micro_batch);
    set_frontier(choice.worker, *choice.slot, std::move(coming));
  }
  return out;
}

// Another model's router may have taken the last place since this one counted.
bool Router::enter_server(const Choice& choice) {
  const WorkerSettings& settings = workers_[choice.worker].settings;
  return settings.server->enter(choice.rank, settings.max_concurrent);
}

void Router::count_neighbours() {
  for (WorkerState& worker : workers_) {
    const ServerLoad& server = *worker.settings.server;
    const std::size_t before = std::exchange(worker.neighbours, server.requests() - worker.requests);
    for (std::size_t rank = 0; before + worker.neighbours > 0 && rank < worker.ranks.size(); ++rank)
      worker.ranks[rank].neighbours = server.requests(rank) - worker.ranks[rank].requests;
  }
}

void Router::lease_whole(Grant& grant, std::optional<std::size_t> own_slot, Seconds now) {
  WorkerState& worker = workers_[grant.worker];
  const bool is_first = worker.unslotted++ == 0;
  for (std::size_t index = 0; index < worker.slots.size(); ++index) {
    Slot& slot = worker.slots[index];
    if (index == own_slot) continue;
    grant.has_bystanders = grant.has_bystanders || slot.frontier.size() > 0;
    if (const auto position =
            is_first ? unsaved_point(slot.frontier, worker, view(now), 1, SaveTime::in_use) : std::nullopt) {
      slot.phase = Phase::upkeep;
      grant.evicted.push_back({index, slot.frontier, {.save = position}});
    }
  }
}

void Router::update(const Grant& grant, const Frontier& frontier, Phase phase) {
  if (grant.epoch != workers_[grant.worker].epoch) return;
  workers_[grant.worker].slots[grant.slot->index].phase = phase;
  set_frontier(grant.worker, grant.slot->index, frontier);
}

void Router::prefilled(const Grant& grant, Seconds now) {
  WorkerState& worker = workers_[grant.worker];
  Rank& rank = worker.ranks[grant.rank];
  rank.workload.prefilled(grant.id, now);
  if (Booking* booking = worker.pinned() ? nullptr : rank.workload.find(grant.id)) {
    rank.note_answering();
    booking->visit.batch = rank.workload.answering() + rank.foreign();
  }
  if (grant.slot && grant.epoch == worker.epoch) worker.slots[grant.slot->index].saves_block = false;
}

void Router::release(const Grant& grant, Seconds now, bool refused) {
  WorkerState& worker = workers_[grant.worker];
  if (grant.is_whole) --worker.unslotted;
  recount(grant.worker);
  Rank& rank = worker.ranks[grant.rank];
  if (worker.shape.slots == 0 && !worker.shape.is_fleet && worker.speeds.prefill.measured()) rank.note_leaving(now);
  const std::optional<Booking> booking = rank.workload.close(grant.id, now);
  if (booking && booking->estimate.length > 0) {
    --rank.requests;
    --worker.requests;
    worker.settings.server->leave(grant.rank);
    if (!refused) leave(grant, *booking, now);
  }
  if (grant.slot && grant.slot->plan.restore) catalog_.unpin(grant.slot->plan.restore->key);
  if (grant.epoch != worker.epoch) return;
  if (grant.slot) {
    Slot& slot = worker.slots[grant.slot->index];
    slot.phase = Phase::idle;
    if (!slot.had_upkeep) {
      slot.frontier.used = now;
      slot.ending = Ending::of(slot.frontier, now);
    }
    recount(grant.worker);
  }
  for (const SlotLease& evicted : grant.evicted) {
    worker.slots[evicted.index].phase = Phase::idle;
    set_frontier(grant.worker, evicted.index, evicted.frontier);
  }
  for (std::size_t slot = 0; slot < worker.slots.size() && grant.is_whole && !refused; ++slot) {
    const bool is_own = grant.slot && grant.slot->index == slot;
    if (!is_own && std::ranges::count(grant.spared, slot) == 0) set_frontier(grant.worker, slot, {});
  }
}

std::vector<Grant> Router::upkeep(Seconds now, bool leaving) {
  std::vector<Grant> work;
  for (std::size_t w = 0; w < workers_.size(); ++w) {
    WorkerState& worker = workers_[w];
    const bool last_call = leaving || worker.draining;
    if (!last_call && !queue_.empty()) continue;
    for (std::size_t s = 0; s < worker.slots.size() && worker.up && worker.unslotted == 0; ++s) {
      Slot& slot = worker.slots[s];
      const bool quiet = last_call || now - slot.frontier.used >= std::min(policy_.idle, worker.stays_awake / 3);
      if (slot.phase != Phase::idle || (quiet ? slot.idle_saved : slot.had_upkeep)) continue;
      const bool holds_up = !last_call && worker.tally.load > 0;  // a save stops all of an engine's slots
      if (holds_up && slot.had_upkeep && now - slot.reviewed < policy_.idle) continue;
      slot.reviewed = now;
      const SaveTime when = last_call ? SaveTime::leaving : quiet && !holds_up ? SaveTime::idle : SaveTime::in_use;
      const auto save = unsaved_point(slot.frontier, worker, view(now), quiet ? 1 : policy_.growth, when);
      slot.had_upkeep = true;
      slot.idle_saved = quiet && (save || !holds_up);
      // One token short is settled enough: only the end of the turn is missing.
      const bool behind = slot.frontier.unsettled() && !slot.frontier.is_exactly(slot.frontier.size() - 1);
      if (!save && (last_call || !behind)) continue;
      slot.phase = Phase::upkeep;
      slot.saved = slot.saved || save;
      slot.leased = now;
      recount(w);
      const SlotLease lease{s, slot.frontier, {.save = save}};
      work.push_back({.worker = w, .epoch = worker.epoch, .slot = lease, .id = ++grants_});
      const Seconds settling = worker.speeds.prefill.time(slot.frontier.held, slot.frontier.stable);
      worker.ranks[0].workload.book(grants_, {.work = settling + worker.speeds.save.time(save.value_or(0))}, now);
    }
  }
  return work;
}

std::optional<Grant> Router::grant_idle_work(RouteRequest request, Seconds now) {
  request.is_idle_work = true;
  count_neighbours();
  std::optional<Choice> choice = queue_.empty() ? preview(request, now) : std::nullopt;
  if (!choice || choice->wait || !enter_server(*choice)) return std::nullopt;
  return grant(request, std::move(*choice), now, {});
}

std::optional<Grant> Router::lease_idle(std::size_t worker, std::size_t slot) {
  WorkerState& state = workers_[worker];
  if (state.unslotted > 0 || state.slots[slot].phase != Phase::idle) return std::nullopt;
  state.slots[slot].phase = Phase::upkeep;
  state.slots[slot].had_upkeep = true;
  recount(worker);
  return Grant{.worker = worker, .epoch = state.epoch, .slot = SlotLease{slot, state.slots[slot].frontier, {}}};
}

}  // namespace warmline::router
