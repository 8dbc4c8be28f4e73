// Decides where and when each of one model's requests is served.
#pragma once

#include <cstddef>
#include <cstdint>
#include <list>
#include <unordered_map>
#include <utility>
#include <vector>

#include "router/fleet.hpp"
#include "router/placement.hpp"

namespace warmline::router {

using Ticket = std::uint64_t;

// Leases the slots of one model's workers to requests, one at a time each, and queues the requests that find none. It
// does no I/O and reads no clock. Not thread-safe.
class Router {
 public:
  // The catalog must outlive it.
  Router(ResumeRules rules, SavePolicy policy, Catalog& catalog) : rules_(rules), policy_(policy), catalog_(catalog) {}

  // Returns the worker's index. It is down until it is started.
  std::size_t add_worker(std::uint64_t id, const WorkerSettings& settings = {});
  // Frees the index of a stopped worker, for which no grant may be out.
  void forget_worker(std::size_t worker);
  // A new engine process answers: all that its slots held is void, and so are the leases on them.
  void start_worker(std::size_t worker, const WorkerShape& shape, std::vector<Frontier> frontiers = {});
  void set_up(std::size_t worker, bool up) { workers_[worker].up = up; }
  void set_draining(std::size_t worker, bool draining) { workers_[worker].draining = draining; }
  // Whether a draining worker has nothing left to serve or to save.
  [[nodiscard]] bool is_drained(std::size_t worker) const;
  // Takes it down and voids its frontiers.
  void stop_worker(std::size_t worker);
  // Its engine has unloaded its model for want of work. From now on, its slots are saved well before that.
  void note_asleep(std::size_t worker, Seconds now);
  // A rewind that was counted on did not happen.
  void distrust_rewind(std::size_t worker, bool after_restore);

  // Whether some worker could take the request, now or later.
  [[nodiscard]] bool can_serve(const RouteRequest& request) const;
  // Whether some worker has a place free.
  [[nodiscard]] bool has_room(const RouteRequest& request) const;
  // The longest start of its prompt that a slot or a snapshot has.
  [[nodiscard]] std::size_t held_tokens(const RouteRequest& request, Seconds now) const;
  // The snapshot that has more of its prompt than any slot, and is worth restoring. Otherwise null.
  [[nodiscard]] SharedSnapshot likely_restore(const RouteRequest& request, Seconds now) const;
  Ticket enqueue(RouteRequest request);
  void cancel(Ticket ticket);
  // For a request that waits for something else than a grant.
  Ticket new_ticket() { return ++last_ticket_; }
  // Serves the queue, short work first within a bound. A request that no worker can serve any more leaves it without a
  // grant. Call it after each change, and about once a second while requests are queued: one that waits for a busy
  // worker loses patience.
  std::vector<std::pair<Ticket, std::optional<Grant>>> dispatch(Seconds now);

  // What a leased slot holds now. These three ignore a grant whose worker has restarted.
  void update(const Grant& grant, const Frontier& frontier, Phase phase);
  // Whether a queued request could use this slot, other than to continue its frontier.
  [[nodiscard]] bool is_wanted(const Grant& grant) const;
  // A grant of a whole worker voids the frontiers that it has not spared, unless the worker `refused` it.
  void release(const Grant& grant, Seconds now, bool refused = false);

  // The request's first token has come, so its prefill no longer delays others.
  void prefilled(const Grant& grant, Seconds now);
  // Learns the worker's pace and how far to trust its hits. Call it before release.
  void observe(const Grant& grant, const Observation& seen, Seconds now);
  // What an engine tells of itself. Both ignore a rank that it does not have.
  void observe_load(CacheId cache, const LoadReport& report);
  void observe_event(CacheId cache, const KvEvent& event);
  void observe_shared_load(std::size_t worker, SharedLoad load) { workers_[worker].shared = load; }
  // Takes in how many requests other models have on the workers' servers.
  void count_neighbours();
  // The worker can hand over no prefill after all.
  void stop_splitting(std::size_t worker) { workers_[worker].shape.splits = false; }
  // The worker has restored a snapshot. Until a save has been timed, one is taken to be as quick.
  void observe_file(std::size_t worker, Timed moved);
  // The reverse, for a save that stopped its engine for that long.
  void observe_save(std::size_t worker, Timed moved);
  // Where a request would go now. Nothing is leased.
  [[nodiscard]] std::optional<Choice> preview(const RouteRequest& request, Seconds now) const;
  void set_terms(const CostTerms& terms) { terms_ = terms; }

  // Leases the idle slots that have something to settle or save. With `leaving`, and on a draining worker, every
  // unsaved frontier is due.
  std::vector<Grant> upkeep(Seconds now, bool leaving);
  // Grants idle work a place at once or not at all, since it yields to every request in the queue.
  std::optional<Grant> grant_idle_work(RouteRequest request, Seconds now);
  // Leases one slot for upkeep, if it is idle.
  std::optional<Grant> lease_idle(std::size_t worker, std::size_t slot);

  [[nodiscard]] const std::vector<WorkerState>& workers() const { return workers_; }
  [[nodiscard]] const CacheModel& caches() const { return caches_; }
  // The queued requests that wait for room in a cache.
  [[nodiscard]] std::size_t held() const;
  [[nodiscard]] std::size_t queued() const { return queue_.size(); }
  [[nodiscard]] std::size_t queued(std::uint64_t tenant) const;

 private:
  struct Waiter {
    Ticket ticket = 0;
    RouteRequest request;
    std::optional<StateId> awaited;
    std::optional<Seconds> since;
    std::optional<Seconds> rank;   // its arrival, put back for its work
    std::optional<Choice> choice;  // the latest, which was to wait
    Seconds chosen{};
    std::size_t yielded = 0;  // turns that went to a higher priority since its tenant's last
  };

  [[nodiscard]] FleetView view(Seconds now) const;
  [[nodiscard]] std::optional<StateId> handover(const RouteRequest& request) const;
  void rank_queue(Seconds now);
  [[nodiscard]] bool keeps_waiting(const Waiter& waiter, Seconds now) const;
  Grant grant(const RouteRequest& request, Choice choice, Seconds now, Seconds waited);
  Grant grant_split(const RouteRequest& request, Choice choice, Seconds now, Seconds waited);
  Visit visit(const RouteRequest& request, const Choice& choice, Seconds arrived);
  void leave(const Grant& grant, const Booking& booking, Seconds now);
  [[nodiscard]] Claims& claims(const Choice& choice) { return workers_[choice.worker].ranks[choice.rank].claims; }
  void take_turns();
  void order_by_priority();
  void note_yielding(const RouteRequest& granted);
  [[nodiscard]] bool enter_server(const Choice& choice);
  void lease_whole(Grant& grant, std::optional<std::size_t> own_slot, Seconds now);
  void set_frontier(std::size_t worker, std::size_t slot, Frontier frontier);
  void drop_slots(std::size_t worker);
  void recount(std::size_t worker) { workers_[worker].tally = count_slots(workers_[worker]); }
  void note_arrival(const RouteRequest& request, Seconds now);
  void share_speeds(const WorkerState& measured);

  ResumeRules rules_;
  SavePolicy policy_;
  Catalog& catalog_;
  std::vector<WorkerState> workers_;
  std::vector<std::size_t> free_indices_;
  PrefixTree frontiers_;
  CacheModel caches_;
  CostTerms terms_;
  Arrivals arrivals_;
  std::list<Waiter> queue_;
  Ticket last_ticket_ = 0;
  std::uint64_t grants_ = 0;
  double latest_turn_ = 0;  // the `next_turn` of the worker that last took a new conversation
  std::unordered_map<std::uint64_t, std::uint64_t> last_grants_;  // by tenant
};

}  // namespace warmline::router
