#include "proxy/models/load_steps.hpp"

#include <algorithm>
#include <thread>

#include "base/clock.hpp"

namespace warmline::proxy {
namespace {

constexpr auto step_poll = std::chrono::milliseconds(2);  // requests are waiting
constexpr auto probe_pause = std::chrono::milliseconds(100);
constexpr double probe_patience_s = 60;  // for an engine that calls itself healthy, and fails its probe

std::vector<SharedWorker> launched_workers(const Model& model) {
  std::vector<SharedWorker> found = *model.workers();
  std::erase_if(found, [](const SharedWorker& worker) { return !worker->is_launched(); });
  return found;
}

}  // namespace

std::shared_ptr<workers::Supervisor> LoadSteps::launch(Model& model, workers::LaunchSpec spec) const {
  const char* engine = spec.command.empty() ? workers::launched_engine : config::detect_engine;
  auto supervisor = std::make_shared<workers::Supervisor>(std::move(spec));
  fleet.add_launched(model, supervisor, engine);
  return supervisor;
}

void LoadSteps::wait_until_up(Model& model, const workers::Supervisor& supervisor,
                              const workers::Cancelled& stopped) const {
  const std::vector<SharedWorker> replicas = launched_workers(model);
  std::optional<Stopwatch> failing;
  for (; !stopped(); std::this_thread::sleep_for(step_poll)) {
    if (const auto failure = supervisor.failure()) throw std::runtime_error(*failure);
    for (const SharedWorker& worker : replicas) {
      if (!worker->endpoint->launched.status().is_healthy) continue;
      if (!worker->is_up()) health.check(model, *worker);
      if (worker->is_up() || worker->is_asleep) return;
      if (!failing) failing.emplace();
      if (failing->seconds() > probe_patience_s)
        throw std::runtime_error("its engine runs, but fails its probe: " + worker->endpoint->trouble());
      std::this_thread::sleep_for(probe_pause);
    }
  }
}

void LoadSteps::stop(Model& model, workers::Supervisor& supervisor) const {
  const std::vector<SharedWorker> replicas = launched_workers(model);
  const auto is_drained = [&](const SharedWorker& worker) { return scheduler.is_drained(worker->endpoint->index); };
  for (; !pool.is_stopping(); std::this_thread::sleep_for(step_poll)) {
    for (const SharedWorker& worker : replicas) fleet.drain(*worker, Fleet::Quietly::yes);
    fleet.start_upkeep(pool, false);
    if (!std::ranges::all_of(replicas, is_drained)) continue;
    for (const SharedWorker& worker : replicas) fleet.remove_launched(model, *worker);
    return supervisor.stop();
  }
}

}  // namespace warmline::proxy
