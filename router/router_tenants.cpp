#include <algorithm>

#include "router/router.hpp"

namespace warmline::router {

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

}  // namespace warmline::router
