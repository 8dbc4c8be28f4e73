#include <algorithm>
#include <unordered_set>

#include "router/router.hpp"

namespace warmline::router {
namespace {

// A waiting tenant gets one turn after it has yielded this many, so that none starves.
constexpr std::size_t most_turns_yielded = 8;

}  // namespace

std::size_t Router::queued(std::uint64_t tenant) const {
  return static_cast<std::size_t>(
      std::ranges::count_if(queue_, [&](const Waiter& waiter) { return waiter.request.tenant == tenant; }));
}

// Deals the queue out in rounds, with one request of each tenant in each. Within a round, the tenant that was served
// longest ago goes first. A tenant's own requests keep their order.
void Router::take_turns() {
  if (queue_.empty() || queued(queue_.front().request.tenant) == queue_.size()) return;
  std::unordered_map<std::uint64_t, std::list<Waiter>> lines;
  while (!queue_.empty()) {
    std::list<Waiter>& line = lines[queue_.front().request.tenant];
    line.splice(line.end(), queue_, queue_.begin());
  }
  std::vector<std::list<Waiter>*> round;
  round.reserve(lines.size());
  for (auto& entry : lines) round.push_back(&entry.second);
  std::ranges::sort(round, {}, [&](const std::list<Waiter>* line) {
    return std::pair(last_grants_[line->front().request.tenant], line->front().ticket);
  });
  while (!round.empty()) {
    for (std::list<Waiter>* line : round) queue_.splice(queue_.end(), *line, line->begin());
    std::erase_if(round, [](const std::list<Waiter>* line) { return line->empty(); });
  }
}

void Router::order_by_priority() {
  const auto has_priority = [](const Waiter& waiter) { return waiter.request.priority != 0; };
  if (std::ranges::none_of(queue_, has_priority)) return;
  std::list<Waiter> overdue;
  std::unordered_set<std::uint64_t> tenants;
  for (auto waiter = queue_.begin(); waiter != queue_.end();) {
    const auto at = waiter++;
    if (at->yielded >= most_turns_yielded && tenants.insert(at->request.tenant).second)
      overdue.splice(overdue.end(), queue_, at);
  }
  queue_.sort([](const Waiter& a, const Waiter& b) { return a.request.priority > b.request.priority; });
  queue_.splice(queue_.begin(), overdue);
}

void Router::note_yielding(const RouteRequest& granted) {
  for (Waiter& waiter : queue_) {
    if (waiter.request.priority < granted.priority) ++waiter.yielded;
    if (waiter.request.tenant == granted.tenant && waiter.request.priority == granted.priority) waiter.yielded = 0;
  }
}

}  // namespace warmline::router
