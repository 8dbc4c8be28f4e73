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
  Prices(const WorkerState& worker, std::size_t rank, const CostTerms& terms, const Arrivals& arrivals, Seconds now)
      : worker_(worker), rank_(worker.ranks[rank]), terms_(terms), arrivals_(arrivals), now_(now) {}

  // Prefill of a prompt whose first `resume` tokens are cached with the given chance.
  [[nodiscard]] Seconds prefill(std::size_t resume, std::size_t length, double chance) const {
    const PrefillCurve& curve = worker_.speeds.prefill;
    const Seconds warm = curve.time(resume, length);
    return chance < 1 ? warm + (1 - chance) * curve.time(0, std::min(resume, length)) : warm;
  }

  // Until the request could start, and what the worker's load will cost the conversation's later turns.
  [[nodiscard]] Seconds entry(double resting = 0) const {
    const double demand =
        (static_cast<double>(load() + rank_.claims.count) + resting_share * resting) / worker_.settings.weight;
    const Seconds reply(std::max(worker_.speeds.reply.value(), 1.0));
    const auto slots = static_cast<double>(worker_.shape.slots);
    // Where the capacity is not known, only the ratio between loads says anything.
    const double fill = slots == 0 ? std::log1p(demand / assumed_slots) : demand / slots;
    const double slowed = slots == 0 ? demand * worker_.speeds.slowdown.value() : 0;
    const Seconds crowding = reply * ((terms_.crowding * (1 + arrivals_.further_turns()) * fill) +
                                      (terms_.slowdown * slowed / (1 + slowed)));
    return terms_.backlog ? crowding + delay_weight * backlog() : crowding;
  }

  [[nodiscard]] Seconds backlog() const { return rank_.workload.backlog(now_) + rank_.claims.work; }

  // Work delays the request itself, and those that come while the engine is busy with it.
  [[nodiscard]] Seconds work(Seconds time) const { return time * (1 + later_work()); }

  // Until the first of `slots` replies ends, after earlier claims. One that has run long will probably run longer.
  [[nodiscard]] Seconds wait(std::size_t slots, Seconds since) const {
    const Seconds reply = std::max(Seconds(worker_.speeds.reply.value()), (now_ - since) / 2);
    return delay_weight * reply * static_cast<double>(1 + rank_.claims.ahead) / static_cast<double>(slots);
  }

  // Of overwriting a frontier from `kept` on. With snapshots, its conversation only has to be restored.
  [[nodiscard]] Seconds eviction(std::size_t kept, std::size_t size, Seconds used) const {
    if (kept >= size) return {};
    Seconds again = (1 + later_work()) * worker_.speeds.prefill.time(kept, size);
    if (worker_.shape.identity) again = std::min(again, 2 * worker_.speeds.file_time(size));
    return terms_.eviction * arrivals_.lasting() * return_chance(used, now_) * again;
  }

 private:
  // On an idle fleet, work delays few later requests.
  [[nodiscard]] double later_work() const {
    return terms_.later_work * std::min(idle_share + (arrivals_.contention.value() / busy_contention), 1.0);
  }
  [[nodiscard]] std::size_t load() const { return worker_.pinned() ? worker_.tally.load : rank_.load(); }

  static constexpr double assumed_slots = 4;
  static constexpr double resting_share = 0.3;  // of a request's load, for a conversation between two turns
  static constexpr double delay_weight = 2;     // a request that waits lengthens the line for others too
  static constexpr double idle_share = 0.3;
  static constexpr double busy_contention = 0.2;

  const WorkerState& worker_;
  const Rank& rank_;
  const CostTerms& terms_;
  const Arrivals& arrivals_;
  Seconds now_;
};

}  // namespace warmline::router
