#include "proxy/models/fleet.hpp"

#include <algorithm>
#include <set>

#include "telemetry/log.hpp"

namespace warmline::proxy {

Fleet::Fleet(const workers::Services& services, router::Catalog& catalog, Handovers handovers)
    : settings_(services.settings),
      commons_{.services = services, .catalog = catalog, .handovers = std::move(handovers)} {
  for (const config::Model& wanted : settings_->models) {
    const SharedModel model = add_model(wanted);
    for (const config::WorkerConfig& worker : wanted.workers) model->attach(worker);
  }
}

SharedModel Fleet::add_model(const config::Model& settings) {
  auto model = std::make_shared<ModelRuntime>(commons_, settings);
  model->reconfigure();
  const std::scoped_lock lock(mutex_);
  return models_.emplace_back(std::move(model));
}

void Fleet::retire_model(Model& model) {
  const std::scoped_lock lock(mutex_);
  const auto found = std::ranges::find_if(models_, [&](const SharedModel& each) { return each.get() == &model; });
  if (found == models_.end()) return;
  model.is_retired = true;
  retired_.push_back(*found);
  models_.erase(found);
}

SharedModel Fleet::model_named(std::string_view name) const {
  const std::shared_lock lock(mutex_);
  const auto found =
      std::ranges::find_if(models_, [&](const SharedModel& model) { return model->config().answers_to(name); });
  return found == models_.end() ? nullptr : *found;
}

SharedModel Fleet::find_model(std::string_view name) const {
  if (SharedModel model = model_named(name)) return model;
  SharedModel model = model_named(settings_->default_model);
  if (const std::shared_lock lock(mutex_); !model && models_.size() == 1) model = models_.front();
  return model && other_names(*model).takes(name) ? model : nullptr;
}

// A model that is listed under its worker's name is the default only because that worker came first.
const workers::ModelNames& Fleet::other_names(const Model& model) const {
  static const workers::ModelNames any;
  const bool is_chosen = model.config().answers_to(settings_->default_model) && model.config().listed_as.empty();
  return is_chosen ? any : model.abilities().names;
}

std::vector<SharedModel> Fleet::models() const {
  const std::shared_lock lock(mutex_);
  return models_;
}

std::vector<SharedModel> Fleet::all_models() const {
  const std::shared_lock lock(mutex_);
  std::vector<SharedModel> all = models_;
  all.insert(all.end(), retired_.begin(), retired_.end());
  return all;
}

std::vector<SharedWorker> Fleet::workers() const {
  std::vector<SharedWorker> all;
  for (const SharedModel& model : all_models()) std::ranges::copy(*model->workers(), std::back_inserter(all));
  return all;
}

std::size_t Fleet::queued() const {
  std::size_t all = 0;
  for (const SharedModel& model : all_models()) all += model->scheduler->queued();
  return all;
}

std::size_t Fleet::held() const {
  std::size_t all = 0;
  for (const SharedModel& model : all_models()) all += model->scheduler->held();
  return all;
}

std::chrono::milliseconds Fleet::tick() {
  const std::vector<SharedModel> all = all_models();
  for (const SharedModel& model : all) {
    model->tick();
    discoveries_[model].tick(model, commons_.services);
    if (model->is_gone()) wind_up(model);
  }
  const auto have_listed = [](const auto& entry) { return entry.second.have_listed(); };
  if (!has_started_) has_started_ = std::ranges::all_of(discoveries_, have_listed) && are_workers_checked();
  return std::chrono::milliseconds(plan_devices(all) ? 3 : 25);
}

bool Fleet::plan_devices(const std::vector<SharedModel>& all) {
  std::vector<LoadState> states;
  states.reserve(all.size());
  std::set<std::string_view> placed;
  bool is_changing = false;
  for (const SharedModel& model : all) {
    const LoadState& state = states.emplace_back(model->load_state());
    if (state.phase != LoadPhase::unloaded) placed.insert(model->name());
    is_changing =
        is_changing || state.can_load || state.phase == LoadPhase::loading || state.phase == LoadPhase::unloading;
  }
  // A namesake that a reload has removed still has its workers' names.
  for (std::size_t i = 0; i < all.size(); ++i)
    states[i].can_load = states[i].can_load && !placed.contains(all[i]->name());
  const LoadingPlan plan = plan_loading(std::move(states), settings_->loading, steady_now());
  for (const std::size_t model : plan.unload) all[model]->give_way();
  for (const auto& [model, first_device] : plan.load) all[model]->place(first_device);
  return is_changing;
}

void Fleet::wind_up(const SharedModel& model) {
  const Model::Workers members = model->workers();
  for (const SharedWorker& worker : *members) {
    if (!worker->is_launched()) model->remove(*worker);
  }
  if (!members->empty() || !discoveries_[model].empty() || model->residence().has_place) return;
  model->halt();  // a request that was being parsed may still come
  discoveries_.erase(model);
  log::info("model {} has left", model->name());
  const std::scoped_lock lock(mutex_);
  std::erase(retired_, model);
}

void Fleet::leave() {
  Pool& pool = commons_.services.pool;
  for (const SharedModel& model : all_models()) model->halt();
  pool.wind_down();
  for (const SharedModel& model : all_models()) model->start_upkeep(true);
  pool.wind_down();
}

bool Fleet::are_workers_checked() const {
  return std::ranges::all_of(workers(), [&](const SharedWorker& worker) {
    return worker->status().is_checked || (worker->is_launched() && settings_->loading);
  });
}

bool Fleet::ready() {
  if (!std::ranges::all_of(models(), &Model::is_up)) return false;
  // A worker that joins later does not take the proxy out of service.
  if (!all_checked_ && are_workers_checked()) all_checked_ = true;
  return all_checked_;
}

}  // namespace warmline::proxy
