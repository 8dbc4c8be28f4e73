#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <unordered_map>

#include "router/router.hpp"
#include "router/store/fleet_store.hpp"

namespace warmline::router {

class Scheduler;

// A grant that its destructor gives back, with the slot's frontier as it stands in the grant by then.
class Lease {
 public:
  Lease(Scheduler& scheduler, Grant granted) : grant(std::move(granted)), scheduler_(scheduler) {}
  Lease(const Lease&) = delete;
  Lease& operator=(const Lease&) = delete;
  ~Lease();

  // Tells the router what the slot holds, or is about to.
  void publish(const Frontier& frontier, Phase phase);
  void publish(Phase phase);
  // The first token has come.
  void prefilled();
  void observe(const Observation& seen);
  // A rewind that was counted on did not happen.
  void distrust_rewind(bool after_restore);
  // Whether a queued request could use this slot, other than to continue its frontier.
  [[nodiscard]] bool is_wanted() const;

  Grant grant;
  std::shared_ptr<Lease> prefill;  // on another worker, if the turn is split
  bool untouched = false;          // nothing was sent to the worker, or it refused before it touched a slot

 private:
  Scheduler& scheduler_;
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

// Of a worker that takes turns.
struct WorkerLoad {
  std::size_t worker = 0;
  std::size_t requests = 0;
  std::size_t slots = 0;  // 0: it takes any number of requests
  std::size_t context = 0;
  std::size_t foreign = 0;  // requests that its engine has from others
  WorkerSettings settings;
};

struct SnapshotUsage {
  std::size_t count = 0;
  std::uint64_t bytes = 0;
  std::uint64_t max_bytes = 0;
};

// Owns the router and its lock. Others ask for leases, report what happened, and get copies of the rest. It wakes the
// requests that wait, and writes changed frontiers to the store. Thread-safe.
class Scheduler {
 public:
  // Runs on any thread. The lease is null if no worker can serve the request any more.
  using Callback = std::function<void(SharedLease)>;

  struct Admission {
    SharedLease lease;
    Ticket ticket = 0;  // if it is queued; with neither, no worker can serve it
  };

  Scheduler(SavePolicy policy, Catalog catalog, FleetStore& store)
      : router_({}, policy, std::move(catalog)), store_(store) {}

  // Both throw Error (429) if the queue is full. The first lets a request be refused before it is worked on.
  void require_room(const RouteRequest& request, QueueLimit limit) const;
  // `granted` is called only for a request that was queued.
  Admission admit(RouteRequest request, QueueLimit limit, Callback granted);
  void cancel(Ticket ticket);
  // A request that waits for a busy worker may do better elsewhere by now.
  void review_queue();
  // Leases the idle slots that have something to settle or save.
  std::vector<SharedLease> upkeep(bool leaving);
  // Leases a slot that `wanted` accepts. Nothing if it does not; null if the slot is busy.
  std::optional<SharedLease> lease_slot(std::size_t worker, std::size_t slot,
                                        const std::function<bool(const Slot&)>& wanted);

  std::size_t add_model(ResumeRules rules);
  std::size_t add_worker(std::uint64_t id, std::size_t model, const WorkerSettings& settings = {});
  // `instance` names the engine's process. With none, its frontiers are not stored. It blocks on the disk.
  void start_worker(std::size_t worker, const WorkerShape& shape, Key instance, std::vector<Frontier> frontiers);
  // Erases its stored frontiers. Its index is used again once its last lease has ended.
  void remove_worker(std::size_t worker);
  void set_up(std::size_t worker, bool up);
  void set_draining(std::size_t worker, bool draining);
  void stop_splitting(std::size_t worker);
  // What its engine tells of itself. `loads` has an entry for each rank.
  void observe_loads(std::size_t worker, std::span<const LoadReport> loads);
  void observe_events(CacheId cache, std::span<const KvEvent> events);
  // Takes it down if nothing uses it or waits.
  bool withdraw_if_idle(std::size_t worker);
  // Leaves only what the slots hold now in the store, and nothing of earlier engines. It blocks on the disk.
  void rewrite_frontiers();

  [[nodiscard]] Worker worker(std::size_t index) const;
  [[nodiscard]] bool is_drained(std::size_t worker) const;
  [[nodiscard]] std::vector<WorkerLoad> loads(std::size_t model) const;
  [[nodiscard]] std::size_t queued() const;
  [[nodiscard]] std::size_t held() const;
  // By its events.
  [[nodiscard]] std::optional<std::size_t> cached_tokens(CacheId cache) const;
  // The longest start of its prompt that a slot or a snapshot has.
  [[nodiscard]] std::size_t held_tokens(const RouteRequest& request) const;

  // False for one that the catalog cannot take. Older ones make room for it, and `given_up` gets their keys.
  bool add_snapshot(const Snapshot& snapshot, const ResumeRules& rules, std::vector<Key>* given_up = nullptr);
  // Counts a hit, and returns the snapshot as it then is.
  std::optional<Snapshot> resumed_snapshot(Key key);
  void observe_file(std::size_t worker, Timed moved);
  void discard_snapshot(Key key);
  // Returns the keys of those that have expired, were discarded, or are over the budget.
  std::vector<Key> trim_snapshots();
  // The one that would do most for this prompt on an engine of that identity.
  [[nodiscard]] std::optional<Snapshot> snapshot_for(const RouteRequest& request, Key identity) const;
  [[nodiscard]] bool has_snapshot(Key key) const;
  [[nodiscard]] std::vector<Snapshot> snapshots() const;
  [[nodiscard]] SnapshotUsage snapshot_usage() const;

 private:
  friend class Lease;
  using Wakings = std::vector<std::pair<Callback, SharedLease>>;

  struct Entry {
    std::size_t leases = 0;
    bool removed = false;
    Key instance;
    std::vector<Frontier> stored;  // by slot; none without an instance
  };

  // Runs `act` under the lock, then serves the queue.
  void change(const std::function<void()>& act);
  template <typename Act>
  auto locked(Act act) const {
    const std::scoped_lock lock(mutex_);
    return act();
  }
  SharedLease make_lease(Grant grant);
  Wakings serve_queue();
  void store_frontiers(std::size_t worker);

  mutable std::mutex mutex_;
  Router router_;
  FleetStore& store_;
  std::unordered_map<Ticket, Callback> waiting_;
  std::unordered_map<std::size_t, Entry> entries_;  // by worker
};

}  // namespace warmline::router
