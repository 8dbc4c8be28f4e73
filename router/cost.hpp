#pragma once

#include <cmath>
#include <cstddef>

#include "router/fleet.hpp"

// What an option costs, in seconds of delay to this request and to others. tests/bench/routing_tables.py measures each
// term.
namespace warmline::router {

// `slowdown` and `crowding` gain nothing on the public traces. They spread short chats that share a system prompt.
struct CostTerms {
  double later_work = 6;    // delay to later requests, per second of work on a busy fleet
  double stalling = 0.5;    // delay to each conversation that is under way on the worker, per second of work
  double slowdown = 1;      // weight of what the batch adds to a reply
  double crowding = 0.1;    // share of a reply's time that a full worker adds to each turn of the conversation
  double eviction = 0.7;    // weight of the work that an overwritten frontier will cause
  double ordering = 10;     // seconds that a queued request yields, per second of its work
  bool backlog = true;      // count the work that is booked on a worker
  bool waiting = true;      // wait for a busy worker though another is free
  bool holding = true;      // keep long work queued while its worker is prefilling, so that short work can pass
  bool lingering = true;    // leave a slot to its conversation for a moment, where clients tend to come straight back
  bool working_set = true;  // hold cold conversations back while those under way fill the cache
  bool learn_prefill = true;
  bool learn_files = true;
  bool learn_hits = true;
};

// A conversation that has been quiet this long is half as likely to come back.
inline constexpr Seconds return_half_life = std::chrono::minutes(10);

inline double return_chance(Seconds used, Seconds now) {
  return std::exp2(-std::clamp((now - used) / return_half_life, 0.0, 60.0));
}

// Prices the options on one rank of a worker.
class Prices {
 public:
  Prices(const WorkerState& worker, std::size_t rank, const CostTerms& terms, const Arrivals& arrivals, Seconds now);

  // The conversations that are between two turns there.
  [[nodiscard]] const WorkingSet::UnderWay& resting() const { return resting_; }

  // Prefill of a prompt whose first `resume` tokens are cached with the given chance.
  [[nodiscard]] Seconds prefill(std::size_t resume, std::size_t length, double chance) const;
  // Until the request could start, and what the worker's load will cost the conversation's later turns.
  [[nodiscard]] Seconds entry(bool came_from_here = false) const;
  [[nodiscard]] Seconds backlog() const { return rank_.workload.backlog(now_) + rank_.claims.work; }
  // Work delays the request itself, the conversations that are on its worker, and the requests that come meanwhile.
  [[nodiscard]] Seconds work(Seconds time) const;
  // Until the first of `slots` replies ends, after earlier claims. One that has run long will probably run longer.
  [[nodiscard]] Seconds wait(std::size_t slots, Seconds since) const;
  // Of overwriting a frontier from `kept` on. With snapshots, its conversation only has to be restored.
  [[nodiscard]] Seconds eviction(std::size_t kept, std::size_t size, Seconds used) const;

 private:
  [[nodiscard]] double later_work() const;
  // Those that run there or wait for it.
  [[nodiscard]] double requests() const;

  const WorkerState& worker_;
  const Rank& rank_;
  const CostTerms& terms_;
  const Arrivals& arrivals_;
  Seconds now_;
  WorkingSet::UnderWay resting_;
};

}  // namespace warmline::router
