#include "proxy/models/fleet.hpp"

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
  if (worker.membership == Membership::member || membership == Membership::member)
    worker.owes_handover = membership != Membership::member && worker.engine();
  worker.endpoint->set_draining(membership != Membership::member);
  worker.membership = membership;
}

void take_out(Model& model, Worker& worker) {
  worker.membership = Membership::removed;
  model.remove(worker);
  worker.endpoint->retire();
}

}  // namespace

Fleet::Fleet(const Settings& settings, const Hasher& hasher, router::Scheduler& scheduler)
    : settings_(settings), hasher_(hasher), scheduler_(scheduler) {
  for (const config::Model& wanted : settings->models) {
    const SharedModel model = add_model(wanted);
    for (const config::Worker& worker : wanted.workers) attach(*model, worker);
  }
}

SharedModel Fleet::add_model(const config::Model& settings) {
  auto shared = std::make_shared<workers::ModelSettings>(settings);
  auto model = std::make_shared<Model>(shared, scheduler_.add_model(shared->rules));
  const std::scoped_lock lock(mutex_);
  return models_.emplace_back(std::move(model));
}

void Fleet::retire_model(Model& model) {
  const std::scoped_lock lock(mutex_);
  const auto found = std::ranges::find(models_, &model, &SharedModel::get);
  if (found == models_.end()) return;
  model.is_retired = true;
  retired_.push_back(*found);
  models_.erase(found);
}

void Fleet::drop_model(const Model& model) {
  const std::scoped_lock lock(mutex_);
  std::erase_if(retired_, [&](const SharedModel& other) { return other.get() == &model; });
}

void Fleet::add_launched(Model& model, const std::shared_ptr<const workers::Supervisor>& supervisor,
                         const std::string& engine) {
  const std::scoped_lock lock(membership_mutex_);
  for (std::size_t i = 0; i < supervisor->replicas().size(); ++i) {
    const workers::Supervisor::Replica& replica = supervisor->replicas()[i];
    const config::Url url{{"127.0.0.1", replica.port}};
    add_worker(model, replica.name, {url, engine, replica.api_key}, {supervisor, i});
  }
}

void Fleet::remove_launched(Model& model, Worker& worker) {
  const std::scoped_lock lock(membership_mutex_);
  take_out(model, worker);
}

std::shared_ptr<workers::Server> Fleet::server_at(const config::Url& url) const {
  for (const SharedWorker& known : workers()) {
    if (is_same_engine(known->endpoint->config.url, url)) return known->endpoint->server;
  }
  return std::make_shared<workers::Server>();
}

SharedWorker Fleet::add_worker(Model& model, std::string name, const config::Worker& settings,
                               workers::Launched launched) {
  const std::uint64_t id = Digest(hasher_).add(model.name()).add(name).key().low;
  // First, since it can throw, and the scheduler must not have a worker that the fleet lacks.
  auto trust = settings.url.https ? http::TlsContext::for_workers(settings.ca_file) : nullptr;
  auto worker = std::make_shared<Worker>(
      std::make_shared<workers::Endpoint>(scheduler_, id, std::move(name), model.settings, model.index, settings,
                                          std::move(launched), server_at(settings.url)),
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
    // A namesake that a reload has removed counts too, since their workers would have the same id.
    if (endpoint.model->config.name == model.name() && is_same_engine(endpoint.config.url, settings.url))
      throw Error(409, "worker_exists", "the worker " + known->name() + " has that address already");
  }
  return add_worker(model, settings.url.authority() + settings.url.base_path, settings, {});
}

void Fleet::drain(Worker& worker, Quietly quietly) {
  const std::scoped_lock lock(membership_mutex_);
  if (worker.membership != Membership::member) return;
  set_membership(worker, Membership::draining);
  if (quietly == Quietly::no) log::info("worker {} is draining", worker.name());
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
                "warmline launched " + worker.name() + ": drain it, unload its model, or lower launch.replicas");
  }
  const std::scoped_lock lock(membership_mutex_);
  if (worker.membership != Membership::removed) set_membership(worker, Membership::leaving);
}

bool Fleet::finish_removal(Model& model, Worker& worker) {
  if (worker.membership != Membership::leaving) return false;
  const std::scoped_lock lock(membership_mutex_);
  if (worker.membership != Membership::leaving || !is_drained(worker)) return false;
  take_out(model, worker);
  log::info("worker {} has left", worker.name());
  return true;
}

bool Fleet::is_drained(const Worker& worker) const {
  return !worker.owes_handover && scheduler_.is_drained(worker.endpoint->index);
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

void Fleet::start_upkeep(Pool& pool, bool leaving) const {
  for (const router::SharedLease& lease : scheduler_.upkeep(leaving)) {
    for (const SharedWorker& worker : workers()) {
      if (worker->endpoint->index == lease->grant.worker)
        pool.post([engine = worker->engine(), lease] { engine->do_upkeep(*lease); });
    }
  }
}

bool Fleet::ready() {
  if (!std::ranges::all_of(models(), &Model::is_up)) return false;
  // A worker that joins later does not take the proxy out of service.
  const auto is_checked = [&](const SharedWorker& worker) {
    return worker->checked || (worker->is_launched() && settings_->loading);
  };
  if (!all_checked_ && std::ranges::all_of(workers(), is_checked)) all_checked_ = true;
  return all_checked_;
}

}  // namespace warmline::proxy
