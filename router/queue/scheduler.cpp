#include "router/queue/scheduler.hpp"

#include <algorithm>
#include <tuple>

#include "base/clock.hpp"
#include "base/error.hpp"
#include "base/scope_exit.hpp"

namespace warmline::router {
namespace {

Error queue_full() { return {429, "queue_full", "the model is busy, and its queue is full"}; }

// Never under the lock: an answer that its callback drops gives its lease back, which takes that lock.
void wake(std::span<std::pair<Scheduler::Callback, Scheduler::Answer>> wakings) {
  for (auto& [callback, answer] : wakings) callback(std::move(answer));
}

}  // namespace

Lease::~Lease() {
  std::vector<std::weak_ptr<Scheduler>> sharers;
  Scheduler::Wakings wakings = scheduler_->locked([&] {
    Router& router = scheduler_->router_;
    if (grant.slot) router.update(grant, grant.slot->frontier, Phase::upkeep);
    router.release(grant, unix_now(), untouched);
    scheduler_->store_frontiers(grant.worker);
    sharers = router.workers()[grant.worker].settings.server->users_in_turn();
    Scheduler::Entry& entry = scheduler_->entries_[grant.worker];
    if (idle_since_) {
      const WorkerState& worker = router.workers()[grant.worker];
      const Seconds now = steady_now();
      entry.takes_idle_work_from = worker.load() + worker.foreign() > 0 ? now + (now - *idle_since_) : now;
      scheduler_->idle_.note_progress(entry.takes_idle_work_from);
    }
    if (--entry.leases == 0 && entry.removed) router.forget_worker(grant.worker);
    return sharers.empty() ? scheduler_->serve_queue() : Scheduler::Wakings();
  });
  wake(wakings);
  // A model with a long queue must not keep a shared server to itself.
  for (const std::weak_ptr<Scheduler>& sharer : sharers) {
    if (const std::shared_ptr<Scheduler> scheduler = sharer.lock()) scheduler->review_queue();
  }
}

void Lease::publish(const Frontier& frontier, Phase phase) {
  scheduler_->change([&] {
    scheduler_->router_.update(grant, frontier, phase);
    scheduler_->store_frontiers(grant.worker);
  });
}

void Lease::publish(Phase phase) {
  if (grant.slot) publish(grant.slot->frontier, phase);
}

void Lease::prefilled() {
  scheduler_->change([this] { scheduler_->router_.prefilled(grant, unix_now()); });
}

void Lease::observe(const Observation& seen) {
  scheduler_->locked([&] { scheduler_->router_.observe(grant, seen, unix_now()); });
}

void Lease::observe_restore(Timed moved) {
  scheduler_->locked([&] { scheduler_->router_.observe_file(grant.worker, moved); });
}

// After a save, a queued request may have a snapshot to go to.
void Lease::observe_save(Timed moved) {
  scheduler_->change([&] { scheduler_->router_.observe_save(grant.worker, moved); });
}

void Lease::distrust_rewind(bool after_restore) {
  scheduler_->locked([&] { scheduler_->router_.distrust_rewind(grant.worker, after_restore); });
}

bool Lease::is_wanted() const {
  return scheduler_->locked([this] { return scheduler_->router_.is_wanted(grant); });
}

bool Lease::is_in_the_way(Seconds now) const {
  const std::scoped_lock lock(scheduler_->mutex_);
  const WorkerState& worker = scheduler_->router_.workers()[grant.worker];
  const bool has_had_slice = worker.load() + worker.foreign() > 1 && now - idle_since_.value_or(now) >= idle_slice;
  return scheduler_->router_.queued() > 0 || !worker.takes_turns() || has_had_slice;
}

void Scheduler::change(const std::function<void()>& act) {
  std::unique_lock lock(mutex_);
  act();
  Wakings wakings = serve_queue();
  lock.unlock();
  wake(wakings);
}

SharedLease Scheduler::make_lease(Grant grant) {
  ++entries_[grant.worker].leases;
  const auto lease = std::make_shared<Lease>(shared_from_this(), std::move(grant));
  for (Grant& leg : std::exchange(lease->grant.prefill, {})) lease->prefill = make_lease(std::move(leg));
  return lease;
}

Scheduler::Wakings Scheduler::serve_queue() {
  Wakings wakings;
  if (waiting_.empty()) return wakings;
  for (auto& [ticket, grant] : router_.dispatch(unix_now()))
    wakings.emplace_back(std::move(waiting_.extract(ticket).mapped()),
                         Answer{grant ? make_lease(std::move(*grant)) : nullptr});
  return wakings;
}

void Scheduler::store_frontiers(std::size_t worker) {
  Entry& entry = entries_[worker];
  const WorkerState& state = router_.workers()[worker];
  const auto essence = [](const Frontier& f) {
    return std::tie(f.scope, f.tokens, f.held, f.length, f.stable, f.used, f.shifted_from);
  };
  for (std::size_t slot = 0; slot < entry.stored.size(); ++slot) {
    const Frontier unknown;
    const Frontier& current = slot < state.slots.size() ? state.slots[slot].frontier : unknown;
    if (essence(entry.stored[slot]) == essence(current)) continue;
    store_.put_frontier(state.id, slot, entry.instance, current, entry.stored[slot].tokens);
    entry.stored[slot] = current;
  }
}

bool Scheduler::is_full(std::uint64_t tenant, QueueLimit limit) const {
  const auto own = static_cast<std::size_t>(std::ranges::count(waiting_for_load_, tenant, &LoadWaiter::tenant));
  return limit.is_reached(router_.queued() + waiting_for_load_.size(), router_.queued(tenant) + own);
}

void Scheduler::require_room(const RouteRequest& request, QueueLimit limit) {
  const std::scoped_lock lock(mutex_);
  router_.count_neighbours();
  if (is_full(request.tenant, limit) && router_.can_serve(request) && !router_.has_room(request)) throw queue_full();
}

Scheduler::Admission Scheduler::ask_for_lease(RouteRequest request, QueueLimit limit, Callback answered) {
  Admission admission;
  std::unique_lock lock(mutex_);
  const bool was_full = is_full(request.tenant, limit);
  // Holding is never a reason to refuse a request.
  if (router_.queued() * 2 >= limit.places) request.max_hold = {};
  const Ticket ticket = router_.enqueue(std::move(request));
  waiting_.emplace(ticket, [&](Answer answer) { admission.answer = std::move(answer); });
  Wakings wakings = serve_queue();
  const bool is_queued = waiting_.erase(ticket) > 0;
  if (is_queued && was_full) router_.cancel(ticket);
  if (is_queued && !was_full) waiting_.emplace(admission.ticket = ticket, std::move(answered));
  lock.unlock();
  wake(wakings);
  if (is_queued && was_full) throw queue_full();
  return admission;
}

Scheduler::Admission Scheduler::ask_for_load(std::uint64_t tenant, QueueLimit limit, Callback answered) {
  const std::scoped_lock lock(mutex_);
  if (is_loaded_ && std::ranges::any_of(router_.workers(), &WorkerState::up)) return {{.hold = make_hold()}};
  // The first may always wait, or a model without a queue would never be loaded.
  if (!waiting_for_load_.empty() && is_full(tenant, limit)) throw queue_full();
  waiting_for_load_.push_back({router_.new_ticket(), tenant, steady_now(), std::move(answered)});
  return {.ticket = waiting_for_load_.back().ticket};
}

void Scheduler::cancel(Ticket ticket) {
  change([&] {
    router_.cancel(ticket);
    waiting_.erase(ticket);
    waiting_for_load_.remove_if([&](const LoadWaiter& waiter) { return waiter.ticket == ticket; });
  });
}

std::shared_ptr<void> Scheduler::make_hold() {
  ++holds_;
  return {this, [self = shared_from_this()](void*) {
            const std::scoped_lock lock(self->mutex_);
            --self->holds_;
            self->last_held_ = steady_now();
          }};
}

void Scheduler::set_loaded(bool is_loaded) {
  locked([&] { is_loaded_ = is_loaded; });
}

bool Scheduler::is_loaded() const {
  return locked([&] { return is_loaded_; });
}

void Scheduler::end_load_waits(const std::optional<Error>& refusal) {
  Wakings wakings;
  locked([&] {
    for (LoadWaiter& waiter : std::exchange(waiting_for_load_, {}))
      wakings.emplace_back(std::move(waiter.answered),
                           Answer{.hold = refusal ? nullptr : make_hold(), .refusal = refusal});
  });
  wake(wakings);
}

Demand Scheduler::demand() const {
  const std::scoped_lock lock(mutex_);
  return {holds_, waiting_for_load_.empty() ? std::nullopt : std::optional(waiting_for_load_.front().since),
          last_held_};
}

void Scheduler::review_queue() {
  change([] {});
}

std::vector<SharedLease> Scheduler::upkeep(bool leaving) {
  std::vector<SharedLease> leases;
  const bool handing_over = locked([&] {
    for (Grant& grant : router_.upkeep(unix_now(), leaving)) leases.push_back(make_lease(std::move(grant)));
    return std::ranges::any_of(router_.workers(),
                               [](const WorkerState& worker) { return worker.up && worker.draining; });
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

void Scheduler::add_idle_work(IdleWork work) {
  locked([&] { idle_.add(std::move(work), steady_now()); });
}

bool Scheduler::is_free_for_idle_work(std::size_t worker, Seconds now) const {
  return router_.workers()[worker].takes_idle_work() && now >= entries_.at(worker).takes_idle_work_from;
}

std::function<void()> Scheduler::next_idle_work() {
  const std::scoped_lock lock(mutex_);
  if (router_.queued() > 0 || idle_.empty()) return nullptr;
  router_.count_neighbours();
  const Seconds now = steady_now();
  bool any_is_free = false;
  std::size_t placed = 0;
  for (std::size_t worker = 0; worker < router_.workers().size(); ++worker) {
    if (!router_.workers()[worker].takes_turns()) idle_.leave(worker);
    any_is_free = any_is_free || is_free_for_idle_work(worker, now);
    placed += router_.workers()[worker].requests;
  }
  // The requests that the model was loaded for are about to ask for their slots.
  if (!waiting_for_load_.empty() || holds_ > placed) return nullptr;
  IdleQueue::SharedEntry entry = idle_.begin(now, [&](std::optional<std::size_t> worker) {
    return worker ? is_free_for_idle_work(*worker, now) : any_is_free;
  });
  if (!entry) return nullptr;
  return [this, kept_alive = shared_from_this(), entry] {
    bool is_done = true;
    const ScopeExit end([&] { locked([&] { idle_.end(entry, is_done, steady_now()); }); });
    is_done = entry->work.run(entry->work, [&] { return locked([&] { return !idle_.has(entry); }); });
  };
}

std::optional<SharedLease> Scheduler::lease_for_idle_work(const IdleWork& work, RouteRequest request) {
  const std::scoped_lock lock(mutex_);
  IdleQueue::Entry* entry = idle_.entry_of(work);
  const auto could_take = [&](const WorkerState& worker) { return !request.prompt.tokens || worker.pinned(); };
  request.only = work.only;
  if (entry == nullptr || !router_.can_serve(request) || std::ranges::none_of(router_.workers(), could_take))
    return std::nullopt;
  const Seconds now = steady_now();
  request.only = entry->worker;
  request.is_idle_work = true;
  router_.count_neighbours();
  // The best worker is worth waiting for, if it is only resting.
  const std::optional<Choice> choice = router_.preview(request, unix_now());
  if (choice) request.only = entry->worker = choice->worker;
  std::optional<Grant> grant = choice && is_free_for_idle_work(choice->worker, now)
                                   ? router_.grant_idle_work(request, unix_now())
                                   : std::nullopt;
  if (!grant) return SharedLease();
  idle_.note_progress(now);
  entries_[grant->worker].takes_idle_work_from = Seconds::max();
  SharedLease lease = make_lease(std::move(*grant));
  lease->idle_since_ = now;
  return lease;
}

bool Scheduler::drop_idle_work(const std::function<bool(const IdleWork&)>& is_unwanted) {
  return locked([&] { return idle_.drop(is_unwanted); });
}

bool Scheduler::has_idle_work_owed_by(std::size_t worker) const {
  return locked([&] { return idle_.holds_up(worker, steady_now()); });
}

std::size_t Scheduler::add_worker(std::uint64_t id, const WorkerSettings& settings) {
  settings.server->add_user(weak_from_this());
  const std::scoped_lock lock(mutex_);
  const std::size_t worker = router_.add_worker(id, settings);
  entries_[worker] = {};
  return worker;
}

void Scheduler::start_worker(std::size_t worker, const WorkerShape& shape, Key instance,
                             std::vector<Frontier> frontiers) {
  change([&] {
    router_.stop_worker(worker);
    store_frontiers(worker);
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
    idle_.drop([&](const IdleWork& work) { return work.only == worker; });
    entries_[worker].removed = true;
    if (entries_[worker].leases == 0) router_.forget_worker(worker);
  });
}

void Scheduler::set_up(std::size_t worker, bool up) {
  change([&] { router_.set_up(worker, up); });
}

void Scheduler::note_asleep(std::size_t worker) {
  change([&] {
    router_.note_asleep(worker, unix_now());
    store_frontiers(worker);
  });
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

void Scheduler::observe_fleet_load(std::size_t worker, std::size_t requests, std::size_t capacity) {
  const std::scoped_lock lock(mutex_);
  router_.observe_shared_load(worker, {requests - std::min(requests, router_.workers()[worker].load()), capacity});
}

bool Scheduler::withdraw_if_idle(std::size_t worker) {
  const std::scoped_lock lock(mutex_);
  const bool idle = entries_[worker].leases == 0 && router_.queued() == 0;
  if (idle) router_.set_up(worker, false);
  return idle;
}

void Scheduler::rewrite_frontiers() {
  const std::scoped_lock lock(mutex_);
  for (auto& [worker, entry] : entries_) {
    std::ranges::fill(entry.stored, Frontier{});
    store_frontiers(worker);
  }
}

WorkerState Scheduler::worker(std::size_t index) const {
  return locked([&] { return router_.workers()[index]; });
}

bool Scheduler::is_drained(std::size_t worker) const {
  return locked([&] { return router_.is_drained(worker); });
}

void Scheduler::visit_workers(const std::function<void(const WorkerState&)>& visit) const {
  const std::scoped_lock lock(mutex_);
  for (const WorkerState& worker : router_.workers()) {
    if (worker.takes_turns()) visit(worker);
  }
}

std::optional<std::size_t> Scheduler::new_home(std::uint64_t conversation, std::span<const std::size_t> avoid) {
  const std::scoped_lock lock(mutex_);
  router_.count_neighbours();
  const std::optional<Destination> agreed = agreed_worker({.conversation = conversation}, avoid, router_.workers());
  return agreed ? std::optional(agreed->site) : std::nullopt;
}

std::size_t Scheduler::queued() const {
  return locked([&] { return router_.queued() + waiting_for_load_.size(); });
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

std::optional<Choice> Scheduler::preview(const RouteRequest& request) const {
  return locked([&] { return router_.preview(request, unix_now()); });
}

SharedSnapshot Scheduler::likely_restore(const RouteRequest& request) const {
  return locked([&] { return router_.likely_restore(request, unix_now()); });
}

}  // namespace warmline::router
