#include "proxy/reload.hpp"

#include <algorithm>

#include <fmt/ranges.h>

#include "proxy/certificates.hpp"
#include "telemetry/log.hpp"
#include "telemetry/metric_names.hpp"

namespace warmline::proxy {

config::Reload Reloader::reload() {
  const std::scoped_lock lock(mutex_);
  try {
    config::Reload plan = config::plan_reload(*settings_, read_());
    if (!plan.applied.empty()) apply(plan.next);
    metrics_.add(metric::reloads, {plan.need_restart.empty() ? "ok" : "partial"});
    if (!plan.need_restart.empty()) log::warn("these changes need a restart: {}", fmt::join(plan.need_restart, ", "));
    log::info("reloaded the config: {}{}", plan.applied.empty() ? "nothing to apply" : "",
              fmt::join(plan.applied, ", "));
    return plan;
  } catch (const std::exception& error) {
    metrics_.add(metric::reloads, {"failed"});
    log::error("the reload failed, so the old config stays: {}", error.what());
    throw std::runtime_error(error.what());
  }
}

void Reloader::apply(const config::Config& next) {
  // Whatever can throw comes before the first change.
  std::vector<workers::Tuning> tunings(next.models.begin(), next.models.end());
  check_ca_files(next);
  if (const auto findings = workers::inspect_launches(next, *settings_); !findings.empty())
    throw config::ConfigError(config::describe(findings));

  settings_.replace(next);
  tenants_.replace(next.tenants);
  std::vector<SharedModel> unwanted = fleet_.models();
  for (std::size_t i = 0; i < next.models.size(); ++i) {
    const config::Model& wanted = next.models[i];
    // Resume rules hold for a model's whole life, so with other rules it is another model.
    const auto found = std::ranges::find_if(unwanted, [&](const SharedModel& model) {
      return model->name() == wanted.name && model->config().resume == wanted.resume;
    });
    if (found == unwanted.end()) {
      change_workers(fleet_.add_model(wanted), {}, wanted.workers);
      continue;
    }
    change_workers(*found, (*found)->config().workers, wanted.workers);
    (*found)->settings->tuning.replace(std::move(tunings[i]));
    (*found)->reconfigure();
    unwanted.erase(found);
  }
  for (const SharedModel& model : unwanted) fleet_.retire_model(*model);
  move_workers();
}

// A change that undoes one which still waits just cancels it.
void Reloader::change_workers(const SharedModel& model, const std::vector<config::WorkerConfig>& from,
                              const std::vector<config::WorkerConfig>& to) {
  const auto queue = [&](const auto& before, const auto& after, auto& changes, auto& opposite) {
    for (const config::WorkerConfig& worker : after) {
      const Member member{model, worker};
      if (std::ranges::count(before, worker) == 0 && std::erase(opposite, member) == 0) changes.push_back(member);
    }
  };
  queue(from, to, joining_, leaving_);
  queue(to, from, leaving_, joining_);
}

void Reloader::tick() {
  if (const std::unique_lock lock(mutex_, std::try_to_lock); lock) move_workers();
}

void Reloader::move_workers() {
  std::erase_if(joining_, [this](const Member& member) { return member.model->is_retired || try_join(member); });
  std::erase_if(leaving_, [this](const Member& member) { return try_leave(member); });
}

bool Reloader::try_join(const Member& member) {
  const auto is_retired = [](const SharedModel& model) { return model->is_retired.load(); };
  // Its address may be held by its own earlier entry, until that has drained.
  const bool may_come_free = !leaving_.empty() || std::ranges::any_of(fleet_.all_models(), is_retired) ||
                             std::ranges::any_of(fleet_.workers(), [](const SharedWorker& worker) {
                               return worker->status().membership == Membership::leaving;
                             });
  try {
    member.model->attach(member.worker);
  } catch (const std::runtime_error& error) {
    if (may_come_free) return false;
    log::error("worker {} cannot join: {}", member.worker.url.authority(), error.what());
  }
  return true;
}

bool Reloader::try_leave(const Member& member) {
  const Model::Workers members = member.model->workers();
  // It serves on while a newcomer is probed, which may be the model's only other worker.
  if (std::ranges::any_of(*members, &Worker::is_expected)) return false;
  for (const SharedWorker& worker : *members) {
    if (!worker->is_launched() && worker->endpoint->config == member.worker) member.model->remove(*worker);
  }
  return true;
}

}  // namespace warmline::proxy
