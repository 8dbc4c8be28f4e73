#include "router/router.hpp"

namespace warmline::router {
namespace {

// Only requests that arrive within this time of another can overtake it, so nothing starves.
constexpr Seconds max_yield{180};
constexpr Seconds review{1};

}  // namespace

bool Router::can_serve(const RouteRequest& request) const {
  for (std::size_t worker = 0; worker < workers_.size(); ++worker) {
    if (is_eligible(request, workers_, worker)) return true;
  }
  return false;
}

Ticket Router::enqueue(RouteRequest request) {
  const auto has_slots = [](const WorkerState& worker) { return worker.shape.slots > 0; };
  request.whole_worker = request.whole_worker && std::ranges::any_of(workers_, has_slots);
  queue_.push_back({new_ticket(), std::move(request)});
  return last_ticket_;
}

void Router::cancel(Ticket ticket) {
  queue_.remove_if([&](const Waiter& waiter) { return waiter.ticket == ticket; });
}

bool Router::has_room(const RouteRequest& request) const {
  return request.whole_worker || std::ranges::any_of(workers_, [&](const WorkerState& worker) {
           return worker.up && !worker.is_at_limit() &&
                  (worker.shape.slots == 0 || worker.tally.load < worker.shape.slots);
         });
}

// A conversation that waits for its full worker is not priced anew at every change elsewhere in the fleet.
bool Router::keeps_waiting(const Waiter& waiter, Seconds now) const {
  if (!waiter.choice || !waiter.request.continues || now - waiter.chosen >= review) return false;
  const WorkerState& worker = workers_[waiter.choice->worker];
  const std::size_t rank = waiter.choice->rank;
  const bool blocked = worker.is_full(rank) || worker.ranks[rank].workload.backlog(now) > review;
  return blocked && waiter.choice->estimate.resume > waiter.choice->estimate.shared &&
         is_eligible(waiter.request, workers_, waiter.choice->worker);
}

void Router::rank_queue(Seconds now) {
  for (Waiter& waiter : queue_) {
    if (!waiter.since) note_arrival(waiter.request, waiter.since.emplace(now));
    if (waiter.rank || queue_.size() == 1) continue;
    const std::optional<Choice> choice = preview(waiter.request, now);
    if (choice && choice->wait) waiter.choice = choice;
    // Whole seconds, so that requests of about one size keep their order.
    const Seconds yield(choice ? std::floor(terms_.ordering * choice->estimate.work.count()) : 0);
    waiter.rank = *waiter.since + std::min(yield, max_yield);
  }
  if (!std::ranges::is_sorted(queue_, {}, &Waiter::rank)) {
    queue_.sort([](const Waiter& a, const Waiter& b) { return a.rank < b.rank; });
  }
}

std::vector<std::pair<Ticket, std::optional<Grant>>> Router::dispatch(Seconds now) {
  std::vector<std::pair<Ticket, std::optional<Grant>>> served;
  std::vector<std::size_t> reserved;  // workers that must empty for an earlier request
  count_neighbours();
  rank_queue(now);
  take_turns();
  order_by_priority();
  bool has_priorities = false;
  for (const Waiter& waiter : queue_) {
    has_priorities = has_priorities || waiter.request.priority != 0;
    if (waiter.choice) ++claims(*waiter.choice).count;
  }
  for (auto waiter = queue_.begin(); waiter != queue_.end();) {
    RouteRequest& request = waiter->request;
    std::optional<Choice>& choice = waiter->choice;
    if (choice) --claims(*choice).count;
    if (!can_serve(request)) {
      served.emplace_back(waiter->ticket, std::nullopt);
      waiter = queue_.erase(waiter);
      continue;
    }
    waiter->awaited = handover(request);
    if (waiter->awaited) {
      choice.reset();
      ++waiter;
      continue;
    }
    request.avoid.insert(request.avoid.end(), reserved.begin(), reserved.end());
    if (has_room(request) && !keeps_waiting(*waiter, now)) {
      choice = place(request, view(now), now - *waiter->since);
      waiter->chosen = now;
    }
    request.avoid.resize(request.avoid.size() - reserved.size());
    if (choice && !choice->wait && !enter_server(*choice)) choice->wait = true;
    if (choice && !choice->wait) {
      if (has_priorities) note_yielding(request);
      served.emplace_back(waiter->ticket, grant_split(request, std::move(*choice), now, now - *waiter->since));
      waiter = queue_.erase(waiter);
      continue;
    }
    if (choice && choice->slot) waiter->awaited = slot_state(choice->worker, *choice->slot);
    if (choice && request.whole_worker) reserved.push_back(choice->worker);
    if (choice) {
      // Warm turns pass one that is held, so it is not ahead of them.
      Claims& claimed = claims(*choice);
      ++claimed.count;
      if (!choice->is_held) claimed = {claimed.count, claimed.ahead + 1, claimed.work + choice->estimate.work};
    }
    // Requests without a slot can overlap for ever, so the next ones wait their turn.
    for (std::size_t w = 0; !(choice && request.whole_worker) && w < workers_.size(); ++w) {
      const bool shared = workers_[w].pinned() && workers_[w].unslotted > 0 && is_eligible(request, workers_, w);
      if (shared && std::ranges::find(reserved, w) == reserved.end()) reserved.push_back(w);
    }
    ++waiter;
  }
  for (std::size_t w = 0; w < workers_.size() && !queue_.empty(); ++w) {
    for (Rank& rank : workers_[w].ranks) rank.claims = {};
  }
  return served;
}

std::size_t Router::held() const {
  const auto is_held = [](const Waiter& waiter) { return waiter.choice && waiter.choice->is_held; };
  return static_cast<std::size_t>(std::ranges::count_if(queue_, is_held));
}

bool Router::is_wanted(const Grant& grant) const {
  return std::ranges::any_of(queue_, [&](const Waiter& waiter) {
    const bool elsewhere = waiter.choice && waiter.choice->worker != grant.worker;
    return !waiter.awaited && !elsewhere && is_eligible(waiter.request, workers_, grant.worker);
  });
}

}  // namespace warmline::router
