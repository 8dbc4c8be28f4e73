#include "proxy/fleet/fleet.hpp"

#include <algorithm>

#include "telemetry/log.hpp"

namespace warmline::proxy {
namespace {

bool is_same_engine(config::Url a, config::Url b) {
  for (config::Url* url : {&a, &b}) {
    url->https = false;
    if (url->address.host == "localhost") url->address.host = "127.0.0.1";
  }
  return a == b;
}

void set_membership(Worker& worker, Membership membership) {
  worker.endpoint->set_draining(membership != Membership::member);
  worker.membership = membership;
}

void take_out(Model& model, Worker& worker) {
  worker.membership = Membership::removed;
  model.remove(worker);
  worker.endpoint->retire();
}

}  // namespace

Fleet::Fleet(const config::Config& config, const Hasher& hasher, router::Scheduler& scheduler)
    : config_(config), hasher_(hasher), scheduler_(scheduler) {
  for (const config::Model& settings : config.models) add_model(settings);
}

SharedModel Fleet::add_model(const config::Model& settings) {
  auto shared = std::make_shared<workers::ModelSettings>(settings);
  auto model = std::make_shared<Model>(shared, scheduler_.add_model(shared->rules));
  {
    const std::scoped_lock lock(mutex_);
    models_.push_back(model);
  }
  try {
    if (settings.launch) launch(*model, *settings.launch);
    for (const config::Worker& worker : settings.workers) attach(*model, worker);
  } catch (const std::exception&) {
    drop_model(*model);
    throw;
  }
  return model;
}

void Fleet::drop_model(const Model& model) {
  const std::scoped_lock membership(membership_mutex_);
  const std::scoped_lock lock(mutex_);
  const auto found = std::ranges::find(models_, &model, &SharedModel::get);
  if (found == models_.end()) return;
  const Model::Workers members = model.workers();
  for (const SharedWorker& worker : *members) take_out(**found, *worker);
  models_.erase(found);
}

void Fleet::launch(Model& model, const config::Launch& launch) {
  const auto supervisor = std::make_shared<const workers::Supervisor>(workers::LaunchSpec{
      .binary = workers::find_engine(config_.engine.binary),
      .model = launch.model,
      .snapshot_dir = config_.snapshots.enabled ? config_.snapshots.dir : std::filesystem::path(),
      .log_dir = config_.data_dir / "logs",
      .name = model.name(),
      .replicas = launch.replicas,
      .slots = launch.slots,
      .context = launch.context,
      .args = launch.args,
      .has_tenants = !config_.tenants.empty(),
  });
  for (std::size_t i = 0; i < supervisor->replicas().size(); ++i) {
    const workers::Supervisor::Replica& replica = supervisor->replicas()[i];
    const config::Url url{{"127.0.0.1", replica.port}};
    add_worker(model, replica.name, {url, workers::launched_engine, replica.api_key}, {supervisor, i});
  }
}

SharedWorker Fleet::add_worker(Model& model, std::string name, const config::Worker& settings,
                               workers::Launched launched) {
  const std::uint64_t id = Digest(hasher_).add(model.name()).add(name).key().low;
  // First, since it can throw, and the scheduler must not have a worker that the fleet lacks.
  auto trust = settings.url.https ? http::TlsContext::for_workers(settings.ca_file) : nullptr;
  auto worker =
      std::make_shared<Worker>(std::make_shared<workers::Endpoint>(scheduler_, id, std::move(name), model.settings,
                                                                   model.index, settings, std::move(launched)),
                               std::move(trust));
  model.add(worker);
  return worker;
}

SharedWorker Fleet::attach(Model& model, const config::Worker& settings) {
  const std::scoped_lock lock(membership_mutex_);
  for (const SharedWorker& known : workers()) {
    const workers::Endpoint& endpoint = *known->endpoint;
    if (known->membership == Membership::leaving && endpoint.model == model.settings && endpoint.config == settings) {
      set_membership(*known, Membership::member);
      return known;
    }
    // Two entries for one engine would lease each of its slots twice.
    if (is_same_engine(endpoint.config.url, settings.url))
      throw Error(409, "worker_exists", "the worker " + known->name() + " has that address already");
  }
  return add_worker(model, settings.url.authority() + settings.url.base_path, settings, {});
}

void Fleet::drain(Worker& worker) {
  const std::scoped_lock lock(membership_mutex_);
  if (worker.membership != Membership::member) return;
  set_membership(worker, Membership::draining);
  log::info("worker {} is draining", worker.name());
}

void Fleet::resume(Worker& worker) {
  const std::scoped_lock lock(membership_mutex_);
  if (worker.membership == Membership::member || worker.membership == Membership::removed) return;
  set_membership(worker, Membership::member);
  log::info("worker {} takes turns again", worker.name());
}

void Fleet::remove(Worker& worker) {
  if (worker.is_launched()) {
    throw Error(409, "worker_is_launched",
                "warmline launched " + worker.name() + ": drain it, or lower launch.replicas and restart");
  }
  const std::scoped_lock lock(membership_mutex_);
  if (worker.membership != Membership::removed) set_membership(worker, Membership::leaving);
}

bool Fleet::finish_removal(Model& model, Worker& worker) {
  if (worker.membership != Membership::leaving) return false;
  const std::scoped_lock lock(membership_mutex_);
  if (worker.membership != Membership::leaving || !scheduler_.is_drained(worker.endpoint->index)) return false;
  take_out(model, worker);
  log::info("worker {} has left", worker.name());
  return true;
}

SharedModel Fleet::find_model(std::string_view name) const {
  const std::shared_lock lock(mutex_);
  for (const SharedModel& model : models_) {
    if (models_.size() == 1 || model->name() == name) return model;
  }
  return nullptr;
}

std::vector<SharedModel> Fleet::models() const {
  const std::shared_lock lock(mutex_);
  return models_;
}

std::vector<SharedWorker> Fleet::workers() const {
  std::vector<SharedWorker> all;
  for (const SharedModel& model : models()) std::ranges::copy(*model->workers(), std::back_inserter(all));
  return all;
}

bool Fleet::ready() {
  // A worker that joins later does not take the proxy out of service.
  if (!all_checked_ && !std::ranges::all_of(workers(), [](const SharedWorker& w) { return w->checked.load(); }))
    return false;
  all_checked_ = true;
  return std::ranges::all_of(
      models(), [](const SharedModel& model) { return std::ranges::any_of(*model->workers(), &Worker::takes_turns); });
}

std::optional<std::string> Fleet::launch_failure() const {
  for (const SharedWorker& worker : workers()) {
    if (auto failure = worker->is_launched() ? worker->endpoint->launched.supervisor->failure() : std::nullopt)
      return failure;
  }
  return std::nullopt;
}

}  // namespace warmline::proxy
