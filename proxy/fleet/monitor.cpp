#include "proxy/fleet/monitor.hpp"

#include <algorithm>

#include "workers/scope_exit.hpp"

namespace warmline::proxy {
namespace {

constexpr config::Duration recheck_interval = std::chrono::milliseconds(200);  // of a worker that is down

}  // namespace

void Monitor::start_if_due(PeriodicTask& task) {
  const auto now = std::chrono::steady_clock::now();
  const bool first = task.last == std::chrono::steady_clock::time_point();
  if ((!first && now - task.last < task.interval) || task.running.exchange(true)) return;
  task.last = now;
  pool_.post([&task] {
    const workers::ScopeExit done([&] { task.running = false; });
    task.job();
  });
}

void Monitor::watch(const SharedModel& model) {
  const auto [lookups, is_new] = lookups_.try_emplace(model);
  for (const config::Discovery& source : model->settings->config.discovery) {
    if (is_new) lookups->second.emplace_back(source.interval, Discovery(fleet_, *model, source, metrics_));
  }
  for (PeriodicTask& lookup : lookups->second) start_if_due(lookup);

  const config::Duration interval = settings_->timeouts.health_interval;
  const Model::Workers members = model->workers();
  for (const SharedWorker& worker : *members) {
    auto found = checks_.find(worker);
    if (found == checks_.end())
      found = checks_.try_emplace(worker, interval, [this, model, worker] { health_.check(*model, *worker); }).first;
    PeriodicTask& check = found->second;
    if (!check.running && fleet_.finish_removal(*model, *worker)) continue;
    // A check of a silent worker may outlast the interval, and one after another would never let it leave.
    if (worker->membership == Membership::leaving && !worker->is_up()) continue;
    check.interval = worker->is_up() ? interval : std::min(interval, recheck_interval);
    start_if_due(check);
  }
}

void Monitor::tick() {
  const std::vector<SharedModel> models = fleet_.models();
  for (const SharedModel& model : models) watch(model);
  const auto is_running = [](const PeriodicTask& task) { return task.running.load(); };
  std::erase_if(checks_, [&](const auto& check) {
    return check.first->membership == Membership::removed && !is_running(check.second);
  });
  std::erase_if(lookups_, [&](const auto& lookups) {
    return std::ranges::count(models, lookups.first) == 0 && std::ranges::none_of(lookups.second, is_running);
  });
  start_upkeep(false);
  for (PeriodicTask& task : tasks_) start_if_due(task);
}

void Monitor::start_upkeep(bool leaving) {
  for (const router::SharedLease& lease : scheduler_.upkeep(leaving)) {
    for (const SharedWorker& worker : fleet_.workers()) {
      if (worker->endpoint->index == lease->grant.worker)
        pool_.post([engine = worker->engine(), lease] { engine->do_upkeep(*lease); });
    }
  }
}

void Monitor::leave() {
  pool_.wind_down();
  start_upkeep(true);
  pool_.wind_down();
}

}  // namespace warmline::proxy
