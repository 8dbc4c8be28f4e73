// One model's router, queue and lock.
#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <unordered_map>

#include "base/error.hpp"
#include "router/queue/idle_queue.hpp"
#include "router/router.hpp"
#include "router/store/fleet_store.hpp"

namespace warmline::router {

class Scheduler;

// Idle work beside requests gets a worker for this long at a time, and then leaves it alone for as long as it took. So
// it delays no request by more, and takes at most half of the worker's time.
inline constexpr Seconds idle_slice{1};

// A grant that its destructor gives back, with the slot's frontier as it stands in the grant by then.
class Lease {
 public:
  Lease(std::shared_ptr<Scheduler> scheduler, Grant granted)
      : grant(std::move(granted)), scheduler_(std::move(scheduler)) {}
  Lease(const Lease&) = delete;
  Lease& operator=(const Lease&) = delete;
  ~Lease();

  // Tells the router what the slot holds, or is about to.
  void publish(const Frontier& frontier, Phase phase);
  void publish(Phase phase);
  // The first token has come.
  void prefilled();
  void observe(const Observation& seen);
  void observe_restore(Timed moved);
  void observe_save(Timed moved);
  // A rewind that was counted on did not happen.
  void distrust_rewind(bool after_restore);
  // Whether a queued request could use this slot, other than to continue its frontier.
  [[nodiscard]] bool is_wanted() const;
  // For idle work: whether any request waits, its worker takes no more, or it has had its slice of a busy worker.
  [[nodiscard]] bool is_in_the_way(Seconds now) const;

  Grant grant;
  std::shared_ptr<Lease> prefill;  // on another worker, if the turn is split
  bool untouched = false;          // nothing was sent to the worker, or it refused before it touched a slot

 private:
  friend class Scheduler;

  std::shared_ptr<Scheduler> scheduler_;
  std::optional<Seconds> idle_since_;  // by the steady clock, if it is for idle work
};

using SharedLease = std::shared_ptr<Lease>;

struct QueueLimit {
  std::size_t places = 0;
  bool shared = false;  // a tenant then gets no more places than it leaves free, so none can lock the others out

  // Whether one more request would be too many. `own` of those that are queued are its tenant's.
  [[nodiscard]] bool is_reached(std::size_t queued, std::size_t own) const {
    return queued + (shared ? own : 0) >= places;
  }
};

// What requests ask of a model that warmline loads.
struct Demand {
  std::size_t turns = 0;                 // that hold it loaded
  std::optional<Seconds> waiting_since;  // of the request that has waited longest for a load
  Seconds last_used{};
};

// Others ask for leases, report what happened, and get copies of the rest. It wakes the requests that wait, and writes
// changed frontiers to the store. Its lock is never held over I/O. Thread-safe.
class Scheduler : public std::enable_shared_from_this<Scheduler> {
 public:
  // What a request has waited for. With none of these, no worker can serve it.
  struct Answer {
    SharedLease lease;
    std::shared_ptr<void> hold;  // keeps the model loaded
    std::optional<Error> refusal;
  };
  // Runs on any thread, and only for a request that was queued.
  using Callback = std::function<void(Answer)>;
  struct Admission {
    Answer answer;
    Ticket ticket = 0;  // if it is queued
  };

  Scheduler(ResumeRules rules, SavePolicy policy, Catalog& catalog, FleetStore& store)
      : router_(rules, policy, catalog), store_(store) {}

  // These three throw Error (429) if the queue is full. The first lets a request be refused before it is worked on.
  void require_room(const RouteRequest& request, QueueLimit limit);
  Admission ask_for_lease(RouteRequest request, QueueLimit limit, Callback answered);
  Admission ask_for_load(std::uint64_t tenant, QueueLimit limit, Callback answered);
  void cancel(Ticket ticket);
  // A request that waits for a busy worker may do better elsewhere by now.
  void review_queue();

  // While the model is loaded and has a worker up, a request gets its hold at once.
  void set_loaded(bool is_loaded);
  [[nodiscard]] bool is_loaded() const;
  // Gives all that wait for the load their holds, or this refusal.
  void end_load_waits(const std::optional<Error>& refusal);
  [[nodiscard]] Demand demand() const;

  // Leases the idle slots that have something to settle or save.
  std::vector<SharedLease> upkeep(bool leaving);
  // Leases a slot that `wanted` accepts. Nothing if it does not; null if the slot is busy.
  std::optional<SharedLease> lease_slot(std::size_t worker, std::size_t slot,
                                        const std::function<bool(const Slot&)>& wanted);

  void add_idle_work(IdleWork work);
  // A job that does the next idle work, if nothing is queued and a worker has time for it. Otherwise it is empty.
  std::function<void()> next_idle_work();
  // For work that is under way. Nothing if no worker could ever take this prompt; null if none can now.
  std::optional<SharedLease> lease_for_idle_work(const IdleWork& work, RouteRequest request);
  // Returns whether such work is still under way.
  bool drop_idle_work(const std::function<bool(const IdleWork&)>& is_unwanted);
  [[nodiscard]] bool has_idle_work_owed_by(std::size_t worker) const;

  std::size_t add_worker(std::uint64_t id, const WorkerSettings& settings = {});
  // `instance` names the engine's process. With none, its frontiers are not stored.
  void start_worker(std::size_t worker, const WorkerShape& shape, Key instance, std::vector<Frontier> frontiers);
  // Erases its stored frontiers. Its index is used again once its last lease has ended.
  void remove_worker(std::size_t worker);
  void set_up(std::size_t worker, bool up);
  void set_draining(std::size_t worker, bool draining);
  void stop_splitting(std::size_t worker);
  void note_asleep(std::size_t worker);
  // What its engine tells of itself. `loads` has an entry for each rank.
  void observe_loads(std::size_t worker, std::span<const LoadReport> loads);
  void observe_events(CacheId cache, std::span<const KvEvent> events);
  // `requests` includes those that this scheduler has granted.
  void observe_fleet_load(std::size_t worker, std::size_t requests, std::size_t capacity);
  // Takes it down if nothing uses it or waits.
  bool withdraw_if_idle(std::size_t worker);
  // Writes what the slots hold, after the store has lost it.
  void rewrite_frontiers();

  [[nodiscard]] WorkerState worker(std::size_t index) const;
  // Calls `visit` under the lock, for each worker that takes turns.
  void visit_workers(const std::function<void(const WorkerState&)>& visit) const;
  [[nodiscard]] bool is_drained(std::size_t worker) const;
  // Where a conversation goes that has to leave a worker, if not to any in `avoid`.
  [[nodiscard]] std::optional<std::size_t> new_home(std::uint64_t conversation, std::span<const std::size_t> avoid);
  // Those that wait for a load count too.
  [[nodiscard]] std::size_t queued() const;
  [[nodiscard]] std::size_t held() const;
  // By its events.
  [[nodiscard]] std::optional<std::size_t> cached_tokens(CacheId cache) const;
  // The longest start of its prompt that a slot or a snapshot has.
  [[nodiscard]] std::size_t held_tokens(const RouteRequest& request) const;
  [[nodiscard]] SharedSnapshot likely_restore(const RouteRequest& request) const;
  // Where a request would go now, or wait. Nothing is leased.
  [[nodiscard]] std::optional<Choice> preview(const RouteRequest& request) const;

 private:
  friend class Lease;
  using Wakings = std::vector<std::pair<Callback, Answer>>;

  struct Entry {
    std::size_t leases = 0;
    bool removed = false;
    Seconds takes_idle_work_from{};
    Key instance;
    std::vector<Frontier> stored;  // by slot; none without an instance
  };
  struct LoadWaiter {
    Ticket ticket = 0;
    std::uint64_t tenant = 0;
    Seconds since{};
    Callback answered;
  };

  // Runs `act` under the lock, then serves the queue.
  void change(const std::function<void()>& act);
  template <typename Act>
  auto locked(Act act) const {
    const std::scoped_lock lock(mutex_);
    return act();
  }
  // These need the lock.
  [[nodiscard]] bool is_full(std::uint64_t tenant, QueueLimit limit) const;
  [[nodiscard]] bool is_free_for_idle_work(std::size_t worker, Seconds now) const;
  SharedLease make_lease(Grant grant);
  std::shared_ptr<void> make_hold();
  Wakings serve_queue();
  void store_frontiers(std::size_t worker);

  mutable std::mutex mutex_;
  Router router_;
  FleetStore& store_;
  std::unordered_map<Ticket, Callback> waiting_;  // for leases
  std::list<LoadWaiter> waiting_for_load_;
  IdleQueue idle_;
  std::unordered_map<std::size_t, Entry> entries_;  // by worker
  bool is_loaded_ = false;
  std::size_t holds_ = 0;
  Seconds last_held_{};
};

}  // namespace warmline::router
