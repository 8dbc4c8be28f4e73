#include "proxy/models/monitor.hpp"

#include <algorithm>

#include "base/scope_exit.hpp"
#include "telemetry/log.hpp"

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
    const ScopeExit done([&] { task.running = false; });
    task.job();
  });
}

// A source that a reload has changed starts afresh, and keeps those workers whose settings are the same.
void Monitor::look_up(const SharedModel& model) {
  const std::vector<config::Discovery> none;
  const std::vector<config::Discovery>& sources = model->is_gone() ? none : model->config().discovery;
  std::list<Lookup>& lookups = lookups_[model];
  std::erase_if(lookups, [&](Lookup& lookup) {
    if (lookup.task.running || std::ranges::count(sources, lookup.discovery.source()) > 0) return false;
    lookup.discovery.remove_workers();
    return true;
  });
  for (const config::Discovery& source : sources) {
    if (std::ranges::none_of(lookups, [&](const Lookup& lookup) { return lookup.discovery.source() == source; }))
      lookups.emplace_back(Discovery(fleet_, *model, source, metrics_));
  }
  for (Lookup& lookup : lookups) start_if_due(lookup.task);
}

void Monitor::see_off(const SharedModel& model) {
  const Model::Workers members = model->workers();
  for (const SharedWorker& worker : *members) {
    if (!worker->is_launched()) fleet_.remove(*worker);
  }
  if (!members->empty() || !lookups_[model].empty() || model->residence().has_place) return;
  lookups_.erase(model);
  fleet_.drop_model(*model);
  log::info("model {} has left", model->name());
}

void Monitor::watch(const SharedModel& model) {
  const config::Duration interval = settings_->timeouts.health_interval;
  const Model::Workers members = model->workers();
  for (const SharedWorker& worker : *members) {
    auto found = checks_.find(worker);
    if (found == checks_.end())
      found = checks_.try_emplace(worker, interval, [this, model, worker] { health_.check(*model, *worker); }).first;
    PeriodicTask& check = found->second;
    if (!check.running && fleet_.finish_removal(*model, *worker)) continue;
    // A check of a silent worker may outlast the interval, and one after another would never let it leave.
    if (worker->membership == Membership::leaving && !worker->is_up() && !worker->owes_handover) continue;
    check.interval = worker->is_up() || worker->is_asleep ? interval : std::min(interval, recheck_interval);
    start_if_due(check);
  }
}

void Monitor::tick() {
  for (const SharedModel& model : fleet_.all_models()) {
    look_up(model);
    watch(model);
    if (model->is_gone()) see_off(model);
  }
  std::erase_if(checks_, [&](const auto& check) {
    return check.first->membership == Membership::removed && !check.second.running;
  });
  fleet_.start_upkeep(pool_, false);
  for (PeriodicTask& task : tasks_) start_if_due(task);
}

void Monitor::leave() {
  pool_.wind_down();
  fleet_.start_upkeep(pool_, true);
  pool_.wind_down();
}

}  // namespace warmline::proxy
