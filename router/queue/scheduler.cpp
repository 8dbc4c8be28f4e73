#include "router/queue/scheduler.hpp"

#include <algorithm>
#include <tuple>

#include "base/clock.hpp"
#include "base/error.hpp"
#include "router/queue/deferral.hpp"

namespace warmline::router {
namespace {

Error queue_full() { return {429, "queue_full", "every slot is busy, and the queue is full"}; }

}  // namespace

Lease::~Lease() {
  scheduler_.change([this] {
    Router& router = scheduler_.router_;
    if (grant.slot) router.update(grant, grant.slot->frontier, Phase::upkeep);
    router.release(grant, unix_now(), untouched);
    scheduler_.store_frontiers(grant.worker);
    Scheduler::Entry& entry = scheduler_.entries_[grant.worker];
    if (--entry.leases == 0 && entry.removed) router.forget_worker(grant.worker);
  });
}

void Lease::publish(const Frontier& frontier, Phase phase) {
  scheduler_.change([&] {
    scheduler_.router_.update(grant, frontier, phase);
    scheduler_.store_frontiers(grant.worker);
  });
}

void Lease::publish(Phase phase) {
  if (grant.slot) publish(grant.slot->frontier, phase);
}

void Lease::prefilled() {
  scheduler_.change([this] { scheduler_.router_.prefilled(grant, unix_now()); });
}

void Lease::observe(const Observation& seen) {
  scheduler_.locked([&] { scheduler_.router_.observe(grant, seen, unix_now()); });
}

void Lease::distrust_rewind(bool after_restore) {
  scheduler_.locked([&] { scheduler_.router_.distrust_rewind(grant.worker, after_restore); });
}

bool Lease::is_wanted() const {
  return scheduler_.locked([this] { return scheduler_.router_.is_wanted(grant); });
}

void Scheduler::change(const std::function<void()>& act) {
  std::unique_lock lock(mutex_);
  act();
  Wakings wakings = serve_queue();
  lock.unlock();
  for (auto& [callback, lease] : wakings) callback(std::move(lease));
}

SharedLease Scheduler::make_lease(Grant grant) {
  ++entries_[grant.worker].leases;
  const auto lease = std::make_shared<Lease>(*this, std::move(grant));
  for (Grant& leg : std::exchange(lease->grant.prefill, {})) lease->prefill = make_lease(std::move(leg));
  return lease;
}

Scheduler::Wakings Scheduler::serve_queue() {
  Wakings wakings;
  if (waiting_.empty()) return wakings;
  for (auto& [ticket, grant] : router_.dispatch(unix_now()))
    wakings.emplace_back(std::move(waiting_.extract(ticket).mapped()), grant ? make_lease(std::move(*grant)) : nullptr);
  return wakings;
}

void Scheduler::store_frontiers(std::size_t worker) {
  Entry& entry = entries_[worker];
  const Worker& state = router_.workers()[worker];
  const auto essence = [](const Frontier& f) {
    return std::tie(f.scope, f.tokens, f.held, f.length, f.stable, f.used);
  };
  for (std::size_t slot = 0; slot < entry.stored.size(); ++slot) {
    const Frontier unknown;
    const Frontier& current = slot < state.slots.size() ? state.slots[slot].frontier : unknown;
    if (essence(entry.stored[slot]) == essence(current)) continue;
    store_.put_frontier(state.id, slot, entry.instance, current, entry.stored[slot].tokens);
    entry.stored[slot] = current;
  }
}

void Scheduler::require_room(const RouteRequest& request, QueueLimit limit) const {
  const std::scoped_lock lock(mutex_);
  if (limit.is_reached(router_.queued(), router_.queued(request.tenant)) && router_.can_serve(request) &&
      !router_.has_room(request))
    throw queue_full();
}

Scheduler::Admission Scheduler::admit(RouteRequest request, QueueLimit limit, Callback granted) {
  Admission admission;
  std::unique_lock lock(mutex_);
  const std::uint64_t tenant = request.tenant;
  // Holding is never a reason to refuse a request.
  if (router_.queued() * 2 >= limit.places) request.max_hold = {};
  const Ticket ticket = router_.enqueue(std::move(request));
  waiting_.emplace(ticket, nullptr);
  Wakings wakings = serve_queue();
  const bool queued = waiting_.contains(ticket);
  const bool refused = queued && limit.is_reached(router_.queued() - 1, router_.queued(tenant) - 1);
  if (refused) {
    router_.cancel(ticket);
    waiting_.erase(ticket);
  } else if (queued) {
    waiting_[admission.ticket = ticket] = std::move(granted);
  }
  lock.unlock();
  for (auto& [callback, lease] : wakings) {
    if (callback) {
      callback(std::move(lease));
    } else {
      admission.lease = std::move(lease);
    }
  }
  if (refused) throw queue_full();
  return admission;
}

void Scheduler::cancel(Ticket ticket) {
  Callback dropped;
  change([&] {
    router_.cancel(ticket);
    if (auto node = waiting_.extract(ticket)) dropped = std::move(node.mapped());
  });
}

void Scheduler::review_queue() {
  change([] {});
}

std::vector<SharedLease> Scheduler::upkeep(bool leaving) {
  std::vector<SharedLease> leases;
  const bool handing_over = locked([&] {
    for (Grant& grant : router_.idle_work(unix_now(), leaving)) leases.push_back(make_lease(std::move(grant)));
    return std::ranges::any_of(router_.workers(), [](const Worker& worker) { return worker.up && worker.draining; });
  });
  if (handing_over) review_queue();  // a request may be waiting for a save that turned out not to be due
  return leases;
}

std::optional<SharedLease> Scheduler::lease_slot(std::size_t worker, std::size_t slot,
                                                 const std::function<bool(const Slot&)>& wanted) {
  const std::scoped_lock lock(mutex_);
  const std::vector<Slot>& slots = router_.workers()[worker].slots;
  if (slot >= slots.size() || !wanted(slots[slot])) return std::nullopt;
  std::optional<Grant> grant = router_.lease_idle(worker, slot);
  return grant ? make_lease(std::move(*grant)) : nullptr;
}

std::size_t Scheduler::add_model(ResumeRules rules) {
  return locked([&] { return router_.add_model(rules); });
}

std::size_t Scheduler::add_worker(std::uint64_t id, std::size_t model, const WorkerSettings& settings) {
  const std::scoped_lock lock(mutex_);
  const std::size_t worker = router_.add_worker(id, model, settings);
  entries_[worker] = {};
  return worker;
}

void Scheduler::start_worker(std::size_t worker, const WorkerShape& shape, Key instance,
                             std::vector<Frontier> frontiers) {
  // What is stored may be an earlier engine's, or from before others used the slots.
  const auto [id, slots] = locked([&] {
    const Worker& state = router_.workers()[worker];
    entries_[worker].stored.clear();
    return std::pair(state.id, std::max(shape.slots, state.shape.slots));
  });
  for (std::size_t slot = 0; slot < slots; ++slot) store_.erase_frontier(id, slot);
  change([&] {
    router_.start_worker(worker, shape, std::move(frontiers));
    entries_[worker].instance = instance;
    entries_[worker].stored.resize(instance ? shape.slots : 0);
    store_frontiers(worker);
  });
}

void Scheduler::remove_worker(std::size_t worker) {
  change([&] {
    router_.stop_worker(worker);
    store_frontiers(worker);
    entries_[worker].removed = true;
    if (entries_[worker].leases == 0) router_.forget_worker(worker);
  });
}

void Scheduler::set_up(std::size_t worker, bool up) {
  change([&] { router_.set_up(worker, up); });
}

void Scheduler::set_draining(std::size_t worker, bool draining) {
  change([&] { router_.set_draining(worker, draining); });
}

void Scheduler::stop_splitting(std::size_t worker) {
  locked([&] { router_.stop_splitting(worker); });
}

void Scheduler::observe_loads(std::size_t worker, std::span<const LoadReport> loads) {
  change([&] {
    for (std::size_t rank = 0; rank < loads.size(); ++rank) router_.observe_load({worker, rank}, loads[rank]);
  });
}

void Scheduler::observe_events(CacheId cache, std::span<const KvEvent> events) {
  const std::scoped_lock lock(mutex_);
  for (const KvEvent& event : events) router_.observe_event(cache, event);
}

bool Scheduler::withdraw_if_idle(std::size_t worker) {
  const std::scoped_lock lock(mutex_);
  const bool idle = entries_[worker].leases == 0 && router_.queued() == 0;
  if (idle) router_.set_up(worker, false);
  return idle;
}

void Scheduler::rewrite_frontiers() {
  store_.erase_frontiers();
  const std::scoped_lock lock(mutex_);
  for (auto& [worker, entry] : entries_) {
    std::ranges::fill(entry.stored, Frontier{});
    store_frontiers(worker);
  }
}

Worker Scheduler::worker(std::size_t index) const {
  return locked([&] { return router_.workers()[index]; });
}

bool Scheduler::is_drained(std::size_t worker) const {
  return locked([&] { return router_.is_drained(worker); });
}

std::vector<WorkerLoad> Scheduler::loads(std::size_t model) const {
  std::vector<WorkerLoad> found;
  const std::scoped_lock lock(mutex_);
  for (std::size_t index = 0; index < router_.workers().size(); ++index) {
    const Worker& worker = router_.workers()[index];
    if (worker.model != model || !worker.up || worker.draining) continue;
    found.push_back({index, worker.load(), worker.shape.slots, worker.shape.context, 0, worker.settings});
    for (const Rank& rank : worker.ranks) found.back().foreign += rank.foreign();
  }
  return found;
}

std::size_t Scheduler::queued() const {
  return locked([&] { return router_.queued(); });
}

std::size_t Scheduler::held() const {
  return locked([&] { return router_.held(); });
}

std::optional<std::size_t> Scheduler::cached_tokens(CacheId cache) const {
  const std::scoped_lock lock(mutex_);
  const BlockIndex* blocks = router_.caches().blocks(cache);
  return blocks == nullptr ? std::nullopt : std::optional(blocks->tokens());
}

std::size_t Scheduler::held_tokens(const RouteRequest& request) const {
  return locked([&] { return router_.held_tokens(request, unix_now()); });
}

bool Scheduler::add_snapshot(const Snapshot& snapshot, const ResumeRules& rules, std::vector<Key>* given_up) {
  const std::scoped_lock lock(mutex_);
  Catalog& catalog = router_.catalog();
  if (!catalog.add(snapshot, rules)) return false;
  if (given_up == nullptr) return true;
  catalog.pin(snapshot.key);
  *given_up = catalog.trim(unix_now());
  catalog.unpin(snapshot.key);
  return true;
}

std::optional<Snapshot> Scheduler::resumed_snapshot(Key key) {
  const std::scoped_lock lock(mutex_);
  router_.catalog().resumed(key, unix_now());
  const Snapshot* found = router_.catalog().find(key);
  return found == nullptr ? std::nullopt : std::optional(*found);
}

// After a save, a queued request may have a snapshot to go to.
void Scheduler::observe_file(std::size_t worker, Timed moved) {
  change([&] { router_.observe_file(worker, moved); });
}

void Scheduler::discard_snapshot(Key key) {
  locked([&] { router_.catalog().discard(key); });
}

std::vector<Key> Scheduler::trim_snapshots() {
  return locked([&] { return router_.catalog().trim(unix_now()); });
}

// A conversation's own frontier may end in a reply that is spelled otherwise here.
std::optional<Snapshot> Scheduler::snapshot_for(const RouteRequest& request, Key identity) const {
  const std::scoped_lock lock(mutex_);
  const Restorable found = router_.catalog().lookup(request.scope, identity, *request.prompt.tokens,
                                                    router_.rules(request.model), Rewind::checkpoints, unix_now());
  if (request.continues && found.shared > found.resume && is_own_state(request, found.shared)) return *found.closest;
  return found.best != nullptr && found.resume > 0 ? std::optional(*found.best) : std::nullopt;
}

bool Scheduler::has_snapshot(Key key) const {
  return locked([&] { return router_.catalog().find(key) != nullptr; });
}

std::vector<Snapshot> Scheduler::snapshots() const {
  return locked([&] { return router_.catalog().list(); });
}

SnapshotUsage Scheduler::snapshot_usage() const {
  const std::scoped_lock lock(mutex_);
  const Catalog& catalog = router_.catalog();
  return {catalog.size(), catalog.bytes(), catalog.max_bytes()};
}

}  // namespace warmline::router
