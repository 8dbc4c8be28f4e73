#include "proxy/reload.hpp"

#include <algorithm>

#include <fmt/ranges.h>

#include "config/reload.hpp"
#include "proxy/certificates.hpp"
#include "telemetry/log.hpp"
#include "telemetry/metric_names.hpp"

namespace warmline::proxy {

void Reloader::reload(const std::function<config::Config()>& read) {
  try {
    const config::Reload plan = config::plan_reload(*settings_, read());
    if (!plan.applied.empty()) apply(plan.next);
    metrics_.add(metric::reloads, {"ok"});
    if (!plan.need_restart.empty()) log::warn("these changes need a restart: {}", fmt::join(plan.need_restart, ", "));
    log::info("reloaded the config: {}{}", plan.applied.empty() ? "nothing to apply" : "",
              fmt::join(plan.applied, ", "));
  } catch (const std::exception& error) {
    metrics_.add(metric::reloads, {"failed"});
    log::error("the reload failed, so the old config stays: {}", error.what());
  }
}

void Reloader::apply(const config::Config& next) {
  // Whatever can throw comes before the first change.
  std::vector<workers::Tuning> tunings(next.models.begin(), next.models.end());
  check_ca_files(next);

  const config::Config& running = *settings_;
  settings_.replace(next);
  tenants_.replace(next.tenants);
  if (next.tenants.empty() && !running.tenants.empty()) log::warn("no tenant is left, so no request needs a key");
  for (std::size_t i = 0; i < next.models.size(); ++i) {
    const SharedModel model = fleet_.find_model(next.models[i].name);
    model->settings->tuning.replace(std::move(tunings[i]));
    // A change that undoes one which still waits just cancels it.
    const auto queue = [&](const config::Model& from, const config::Model& to, auto& changes, auto& opposite) {
      for (const config::Worker& worker : to.workers) {
        const Member member{model, worker};
        if (std::ranges::count(from.workers, worker) == 0 && std::erase(opposite, member) == 0)
          changes.push_back(member);
      }
    };
    queue(running.models[i], next.models[i], joining_, leaving_);
    queue(next.models[i], running.models[i], leaving_, joining_);
  }
}

void Reloader::tick() {
  std::erase_if(joining_, [this](const Member& member) { return try_join(member); });
  std::erase_if(leaving_, [this](const Member& member) { return try_leave(member); });
}

bool Reloader::try_join(const Member& member) {
  // Its address may be held by its own earlier entry, until that has drained.
  const bool may_come_free = !leaving_.empty() || std::ranges::any_of(fleet_.workers(), [](const SharedWorker& worker) {
    return worker->membership == Membership::leaving;
  });
  try {
    fleet_.attach(*member.model, member.worker);
  } catch (const std::runtime_error& error) {
    if (may_come_free) return false;
    log::error("worker {} cannot join: {}", member.worker.url.authority(), error.what());
  }
  return true;
}

bool Reloader::try_leave(const Member& member) {
  const Model::Workers members = member.model->workers();
  // It serves on while a newcomer is probed, which may be the model's only other worker.
  const auto is_probing = [](const SharedWorker& worker) {
    return !worker->checked && !worker->is_launched() && worker->membership == Membership::member;
  };
  if (std::ranges::any_of(*members, is_probing)) return false;
  for (const SharedWorker& worker : *members) {
    if (!worker->is_launched() && worker->endpoint->config == member.worker) fleet_.remove(*worker);
  }
  return true;
}

}  // namespace warmline::proxy
