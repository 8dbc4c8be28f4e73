#include "router/cost.hpp"

namespace warmline::router {
namespace {

constexpr double assumed_slots = 4;
constexpr double resting_share = 0.3;  // of a request's load, for a conversation between two turns
constexpr double delay_weight = 2;     // a request that waits lengthens the line for others too
constexpr double idle_share = 0.3;
constexpr double busy_contention = 0.2;

}  // namespace

Prices::Prices(const WorkerState& worker, std::size_t rank, const CostTerms& terms, const Arrivals& arrivals,
               Seconds now)
    : worker_(worker),
      rank_(worker.ranks[rank]),
      terms_(terms),
      arrivals_(arrivals),
      now_(now),
      resting_(rank_.resting.under_way(now)) {}

Seconds Prices::prefill(std::size_t resume, std::size_t length, double chance) const {
  const PrefillCurve& curve = worker_.speeds.prefill;
  const Seconds warm = curve.time(resume, length);
  return chance < 1 ? warm + (1 - chance) * curve.time(0, std::min(resume, length)) : warm;
}

Seconds Prices::entry(bool came_from_here) const {
  const double others = std::max(resting_.conversations - (came_from_here ? 1 : 0), 0.0);
  const double demand = (requests() + resting_share * others) / worker_.settings.weight;
  const Seconds reply(std::max(worker_.speeds.reply.value(), 1.0));
  const auto slots = static_cast<double>(worker_.shape.slots);
  // Where the capacity is not known, only the ratio between loads says anything.
  const double fill = slots == 0 ? std::log1p(demand / assumed_slots) : demand / slots;
  const double slowed = slots == 0 ? demand * worker_.speeds.slowdown.value() : 0;
  const Seconds crowding =
      reply * ((terms_.crowding * (1 + arrivals_.further_turns()) * fill) + (terms_.slowdown * slowed / (1 + slowed)));
  // A newcomer to a worker with more conversations than its slots can serve will queue on each of its later turns.
  const double active = reply.count() / (reply.count() + arrivals_.pause.value());
  const double excess = slots == 0 || came_from_here ? 0 : ((1 + requests() + active * others) / slots) - 1;
  const Seconds queueing = delay_weight * reply * arrivals_.further_turns() * std::max(excess, 0.0);
  return crowding + queueing + (terms_.backlog ? delay_weight * backlog() : Seconds{});
}

// A stalled reply delays a first token only if its conversation goes on. If both conversations do, they get in each
// other's way on later turns too.
Seconds Prices::work(Seconds time) const {
  const double meetings = arrivals_.continuing() * arrivals_.continuing() * arrivals_.further_turns();
  const double stalled = (requests() + resting_.conversations) / worker_.settings.weight;
  return time * (1 + later_work() + terms_.stalling * delay_weight * meetings * stalled);
}

// The prefills that will stall those replies are priced as the backlog.
Seconds Prices::wait(std::size_t slots, Seconds since) const {
  const Seconds reply = std::max(Seconds(worker_.speeds.decoding.value()), (now_ - since) / 2);
  return delay_weight * reply * static_cast<double>(1 + rank_.claims.ahead) / static_cast<double>(slots);
}

Seconds Prices::eviction(std::size_t kept, std::size_t size, Seconds used) const {
  if (kept >= size) return {};
  const Speeds& speeds = worker_.speeds;
  Seconds again = (1 + later_work()) * speeds.prefill.time(kept, size);
  if (worker_.shape.identity) again = std::min(again, speeds.save.time(size) + speeds.restore.time(size));
  return terms_.eviction * arrivals_.lasting() * return_chance(used, now_) * again;
}

// On an idle fleet, work delays few later requests.
double Prices::later_work() const {
  return terms_.later_work * std::min(idle_share + (arrivals_.contention.value() / busy_contention), 1.0);
}

double Prices::requests() const {
  return static_cast<double>((worker_.pinned() ? worker_.tally.load : rank_.load()) + rank_.claims.count);
}

}  // namespace warmline::router
