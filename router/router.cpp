#include "router/router.hpp"

#include "router/hold.hpp"

namespace warmline::router {
namespace {

// The engine moves a slot to its RAM cache on the same condition: less than half of it would stay.
bool evicts(const Wish& wish, const Frontier& frontier) {
  if (frontier.size() <= trifle) return false;
  const bool comparable = wish.prompt.tokens && frontier.scope == wish.scope;
  const std::size_t shared = comparable ? common_prefix(*frontier.tokens, *wish.prompt.tokens) : 0;
  return shared * 2 < frontier.size() && (frontier.prompt == 0 || shared < frontier.prompt);
}

}  // namespace

Router::Router(std::vector<ResumeRules> rules, SavePolicy policy, Catalog catalog)
    : rules_(std::move(rules)), policy_(policy), catalog_(std::move(catalog)), habits_(rules_.size()) {}

FleetView Router::view(std::size_t model, Seconds now) const {
  return {workers_, frontiers_, catalog_, rules_[model], policy_, now, caches_, terms_, habits_[model]};
}

std::optional<Choice> Router::preview(const Wish& wish, Seconds now) const {
  return place(wish, view(wish.model, now));
}

std::size_t Router::add_worker(std::uint64_t id, std::size_t model) {
  workers_.push_back({.id = id, .model = model});
  return workers_.size() - 1;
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
  workers_[worker].shape = shape;
  workers_[worker].up = true;
  workers_[worker].pace.live = workers_[worker].pace.restored = {};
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
  const Worker& state = workers_[worker];
  const auto done = [&](const Slot& slot) { return slot.phase == Phase::idle && (slot.idle_saved || !state.up); };
  return state.draining && state.unslotted == 0 && std::ranges::all_of(state.slots, done);
}

// The slot of a draining worker that is about to save this conversation, which is quicker than a prefill elsewhere.
std::optional<StateId> Router::handover(const Wish& wish) const {
  for (std::size_t w = 0; w < workers_.size() && wish.continues && wish.prompt.tokens; ++w) {
    const Worker& worker = workers_[w];
    if (!worker.draining || !worker.up || !worker.shape.identity || worker.unslotted > 0) continue;
    for (std::size_t s = 0; s < worker.slots.size(); ++s) {
      const Slot& slot = worker.slots[s];
      const bool saving = slot.phase == Phase::tending || (slot.phase == Phase::idle && !slot.idle_saved);
      if (!saving || slot.frontier.scope != wish.scope || !slot.frontier.tokens) continue;
      const std::size_t shared = common_prefix(*slot.frontier.tokens, *wish.prompt.tokens);
      if (shared >= policy_.min_tokens && shared * 2 > slot.frontier.size()) return slot_state(w, s);
    }
  }
  return std::nullopt;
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

std::size_t Router::held_tokens(const Wish& wish, Seconds now) const {
  if (!wish.prompt.tokens) return 0;
  const TokenSpan tokens = *wish.prompt.tokens;
  const std::vector<Match> live = frontiers_.matches(wish.scope, tokens, 1);
  std::size_t held = live.empty() ? 0 : live.front().shared;
  for (const Worker& worker : workers_) {
    const WorkerShape& shape = worker.shape;
    if (worker.model != wish.model || !shape.identity) continue;
    const ResumeRules& rules = rules_[wish.model];
    held =
        std::max(held, catalog_.lookup(wish.scope, shape.identity, tokens, rules, shape.restored_rewind, now).shared);
  }
  return held;
}

Grant Router::grant(const Wish& wish, Choice choice, Seconds now) {
  Worker& worker = workers_[choice.worker];
  last_grants_[wish.tenant] = worker.last_grant = ++grants_;
  if (choice.slot && worker.shape.pinning == Pinning::until_full && evicts(wish, worker.slots[*choice.slot].frontier)) {
    drop_slots(choice.worker);
    choice = {.worker = choice.worker, .plan = {.source = Source::cold}, .estimate = choice.estimate};
    choice.estimate.resume = 0;
  }
  Grant out{.worker = choice.worker, .epoch = worker.epoch, .source = choice.plan.source, .loss = choice.plan.loss};
  out.id = grants_;
  worker.ledger.book(out.id, choice.estimate, now);
  if (!choice.slot) {
    if (worker.unslotted++ == 0) lease_whole(out, now);
    const Estimate& estimate = choice.estimate;
    if (!worker.pinned()) caches_.served(choice.worker, wish.prefixes, estimate.length - estimate.resume);
    recount(choice.worker);
    return out;
  }
  Slot& slot = worker.slots[*choice.slot];
  if (choice.plan.restore) catalog_.pin(choice.plan.restore->key);
  out.lease = SlotLease{*choice.slot, slot.frontier, std::move(choice.plan)};
  slot = {.frontier = std::move(slot.frontier),
          .phase = out.lease->plan.save ? Phase::tending : Phase::serving,
          .saves_block = std::ranges::count(out.lease->plan.marks, MarkKind::shared_block, &Mark::kind) > 0,
          .leased = now,
          .ending = slot.ending};
  for (std::size_t other = 0; other < worker.slots.size() && !worker.shape.keeps_idle_slots; ++other) {
    if (worker.slots[other].phase == Phase::idle) set_frontier(choice.worker, other, {});
  }
  recount(choice.worker);
  if (slot.phase == Phase::serving && wish.prompt.tokens) {
    Frontier coming = slot.frontier;
    coming.scope = wish.scope;
    coming.started(wish.prompt);
    set_frontier(choice.worker, *choice.slot, std::move(coming));
  }
  return out;
}

void Router::lease_whole(Grant& grant, Seconds now) {
  Worker& worker = workers_[grant.worker];
  for (std::size_t index = 0; index < worker.slots.size(); ++index) {
    Slot& slot = worker.slots[index];
    if (const auto position = unsaved_point(slot.frontier, worker.shape, view(worker.model, now), 1)) {
      slot.phase = Phase::tending;
      grant.evicted.push_back({index, slot.frontier, {.save = position}});
    }
  }
}

void Router::update(const Grant& grant, const Frontier& frontier, Phase phase) {
  if (grant.epoch != workers_[grant.worker].epoch) return;
  workers_[grant.worker].slots[grant.lease->slot].phase = phase;
  set_frontier(grant.worker, grant.lease->slot, frontier);
}

void Router::prefilled(const Grant& grant, Seconds now) {
  Worker& worker = workers_[grant.worker];
  worker.ledger.prefilled(grant.id, now);
  if (grant.lease && grant.epoch == worker.epoch) worker.slots[grant.lease->slot].saves_block = false;
}

void Router::release(const Grant& grant, Seconds now, bool refused) {
  Worker& worker = workers_[grant.worker];
  if (!grant.lease) --worker.unslotted;
  recount(grant.worker);
  const std::optional<Booking> booking = worker.ledger.close(grant.id, now);
  if (booking && booking->estimate.length > 0 && !refused) {
    worker.pace.reply.add(std::max(now - booking->ready, Seconds{}).count());
  }
  if (grant.lease && grant.lease->plan.restore) catalog_.unpin(grant.lease->plan.restore->key);
  if (grant.epoch != worker.epoch) return;
  if (grant.lease) {
    Slot& slot = worker.slots[grant.lease->slot];
    slot.phase = Phase::idle;
    if (!slot.tended) {
      slot.frontier.used = now;
      slot.ending = Ending::of(slot.frontier, now);
    }
    recount(grant.worker);
    return;
  }
  for (const SlotLease& evicted : grant.evicted) {
    worker.slots[evicted.slot].phase = Phase::idle;
    set_frontier(grant.worker, evicted.slot, evicted.frontier);
  }
  for (std::size_t slot = 0; slot < worker.slots.size() && !refused; ++slot) set_frontier(grant.worker, slot, {});
}

std::vector<Grant> Router::idle_work(Seconds now, bool leaving) {
  std::vector<Grant> work;
  for (std::size_t w = 0; w < workers_.size(); ++w) {
    Worker& worker = workers_[w];
    const bool last_call = leaving || worker.draining;
    if (!last_call && !queue_.empty()) continue;
    for (std::size_t s = 0; s < worker.slots.size() && worker.up && worker.unslotted == 0; ++s) {
      Slot& slot = worker.slots[s];
      const bool quiet = last_call || now - slot.frontier.used >= policy_.idle;
      if (slot.phase != Phase::idle || (quiet ? slot.idle_saved : slot.tended)) continue;
      const auto save = unsaved_point(slot.frontier, worker.shape, view(worker.model, now), quiet ? 1 : policy_.growth);
      slot.tended = true;
      slot.idle_saved = quiet;
      // One token short is settled enough: only the end of the turn is missing.
      const bool behind = slot.frontier.unsettled() && !slot.frontier.is_exactly(slot.frontier.size() - 1);
      if (!save && (last_call || !behind)) continue;
      slot.phase = Phase::tending;
      slot.saved = slot.saved || save;
      slot.leased = now;
      recount(w);
      const SlotLease lease{s, slot.frontier, {.save = save}};
      work.push_back({.worker = w, .epoch = worker.epoch, .lease = lease, .id = ++grants_});
      const Seconds settling = worker.pace.prefill.time(slot.frontier.held, slot.frontier.stable);
      worker.ledger.book(grants_, {.work = settling + worker.pace.file_time(save.value_or(0))}, now);
    }
  }
  return work;
}

std::optional<Grant> Router::lease_idle(std::size_t worker, std::size_t slot) {
  Worker& state = workers_[worker];
  if (state.unslotted > 0 || state.slots[slot].phase != Phase::idle) return std::nullopt;
  state.slots[slot].phase = Phase::tending;
  state.slots[slot].tended = true;
  recount(worker);
  return Grant{.worker = worker, .epoch = state.epoch, .lease = SlotLease{slot, state.slots[slot].frontier, {}}};
}

}  // namespace warmline::router
