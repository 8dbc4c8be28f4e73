#include "proxy/request/offloaded.hpp"

#include <algorithm>

namespace warmline::proxy {

std::shared_ptr<const workers::Engine> engine_to_locate(const Model& model, const workers::Submission& submission) {
  const router::RouteRequest& route = submission.route;
  if (!route.continues) return nullptr;
  const Model::Workers members = model.workers();
  for (const SharedWorker& worker : *members) {
    if (worker->endpoint->id != route.affinity || !worker->takes_turns()) continue;
    std::shared_ptr<const workers::Engine> engine = worker->engine();
    if (engine->should_locate(route) && std::ranges::count(route.avoid, worker->index()) == 0) return engine;
  }
  return nullptr;
}

bool prefetches(const Model& model) {
  return std::ranges::any_of(*model.workers(), [](const SharedWorker& worker) {
    return worker->is_up() && worker->engine()->profile().prefetches;
  });
}

void prefetch_for(const Model& model, const workers::Submission& submission) {
  if (!submission.route.continues || !prefetches(model)) return;
  const std::optional<router::Choice> choice = model.scheduler->preview(submission.route);
  const SharedWorker worker = choice ? model.worker_at(choice->worker) : nullptr;
  if (worker && choice->estimate.fetch.to > choice->estimate.fetch.from) worker->engine()->prefetch(submission);
}

}  // namespace warmline::proxy
