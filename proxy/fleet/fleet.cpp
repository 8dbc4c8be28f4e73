#include "proxy/fleet/fleet.hpp"

#include <algorithm>

#include "proxy/report/log.hpp"
#include "transcript/error.hpp"

namespace warmline::proxy {
namespace {

constexpr std::size_t max_backends = 4096;  // removed ones included

bool is_same_engine(config::Url a, config::Url b) {
  for (config::Url* url : {&a, &b}) {
    url->https = false;
    if (url->address.host == "localhost") url->address.host = "127.0.0.1";
  }
  return a == b;
}

}  // namespace

Fleet::Fleet(const config::Config& config, const Hasher& hasher, Dispatcher& dispatcher)
    : hasher_(hasher), dispatcher_(dispatcher) {
  for (const config::Model& settings : config.models) {
    Model& model = models_.emplace_back(models_.size(), settings);
    if (settings.launch) launch(model, config);
    for (const config::Worker& worker : settings.workers) attach(model, worker);
  }
}

void Fleet::launch(Model& model, const config::Config& config) {
  const config::Launch& launch = *model.config.launch;
  const workers::Supervisor& supervisor = supervisors_.emplace_back(workers::LaunchSpec{
      .binary = workers::find_engine(config.engine.binary),
      .model = launch.model,
      .snapshot_dir = config.snapshots.enabled ? config.snapshots.dir : std::filesystem::path(),
      .log_dir = config.data_dir / "logs",
      .name = model.config.name,
      .replicas = launch.replicas,
      .slots = launch.slots,
      .context = launch.context,
      .args = launch.args,
      .has_tenants = !config.tenants.empty(),
  });
  for (std::size_t i = 0; i < supervisor.replicas().size(); ++i) {
    const workers::Supervisor::Replica& replica = supervisor.replicas()[i];
    const config::Url url{{"127.0.0.1", replica.port}};
    add(model, replica.name, {.url = url, .engine = config::EngineKind::llama, .api_key = replica.api_key},
        {&supervisor, i});
  }
}

Backend& Fleet::attach(Model& model, const config::Worker& worker) {
  const std::scoped_lock lock(membership_mutex_);
  Backend* former = nullptr;
  for (Backend& known : backends_) {
    const Membership membership = known.membership;
    if (membership >= Membership::leaving && &known.model == &model && known.config == worker) {
      former = &known;
    } else if (membership != Membership::removed && is_same_engine(known.config.url, worker.url)) {
      // Two entries for one engine would lease each of its slots twice.
      throw Error(409, "worker_exists", "the worker " + known.name + " has that address already");
    }
  }
  if (former != nullptr) {
    set_membership(*former, Membership::member);
    return *former;
  }
  if (backends_.size() >= max_backends) {
    throw Error(409, "too_many_workers", "too many different workers have joined since warmline started");
  }
  return add(model, worker.url.authority() + worker.url.base_path, worker, {});
}

void Fleet::set_membership(Backend& backend, Membership membership) {
  dispatcher_.change([&](router::Router& router) {
    backend.membership = membership;
    router.set_draining(backend.index, membership != Membership::member);
  });
}

void Fleet::drain(Backend& backend) {
  const std::scoped_lock lock(membership_mutex_);
  if (backend.membership != Membership::member) return;
  set_membership(backend, Membership::draining);
  log::info("worker {} is draining", backend.name);
}

void Fleet::resume(Backend& backend) {
  const std::scoped_lock lock(membership_mutex_);
  if (backend.membership == Membership::member || backend.membership == Membership::removed) return;
  set_membership(backend, Membership::member);
  log::info("worker {} takes turns again", backend.name);
}

void Fleet::remove(Backend& backend) {
  if (backend.launched.supervisor != nullptr) {
    throw Error(409, "worker_is_launched",
                "warmline launched " + backend.name + ": drain it, or lower launch.replicas and restart");
  }
  const std::scoped_lock lock(membership_mutex_);
  if (backend.membership != Membership::removed) set_membership(backend, Membership::leaving);
}

bool Fleet::finish_removal(Backend& backend) {
  if (backend.membership != Membership::leaving) return false;
  const std::scoped_lock lock(membership_mutex_);
  const auto is_drained = [&](const router::Router& router) { return router.is_drained(backend.index); };
  if (backend.membership != Membership::leaving || !dispatcher_.with_router(is_drained)) return false;
  backend.membership = Membership::removed;
  backend.up = false;
  backend.checked = false;
  dispatcher_.stop_worker(backend.index);
  log::info("worker {} has left", backend.name);
  return true;
}

Backend& Fleet::add(Model& model, std::string name, config::Worker worker, Backend::Launched launched) {
  const std::uint64_t id = Digest(hasher_).add(model.config.name).add(name).key().low;
  // First, since it can throw, and the router must not have a worker that the fleet lacks.
  auto trust = worker.url.https ? http::TlsContext::for_workers(worker.ca_file) : nullptr;
  const std::scoped_lock lock(mutex_);
  const std::size_t index =
      dispatcher_.with_router([&](router::Router& router) { return router.add_worker(id, model.index); });
  return backends_.emplace_back(index, id, std::move(name), model, std::move(worker), launched, std::move(trust));
}

Model* Fleet::find_model(std::string_view name) {
  for (Model& model : models_) {
    if (models_.size() == 1 || model.config.name == name) return &model;
  }
  return nullptr;
}

Backend& Fleet::backend(std::size_t index) {
  const std::shared_lock lock(mutex_);
  return backends_[index];
}

Backend* Fleet::find_backend(std::string_view name) {
  for (Backend* backend : backends()) {
    if (backend->name == name) return backend;
  }
  return nullptr;
}

std::vector<Backend*> Fleet::backends() {
  std::vector<Backend*> all;
  const std::shared_lock lock(mutex_);
  all.reserve(backends_.size());
  for (Backend& backend : backends_) {
    if (backend.membership != Membership::removed) all.push_back(&backend);
  }
  return all;
}

std::vector<Backend*> Fleet::backends(const Model& model) {
  std::vector<Backend*> found = backends();
  std::erase_if(found, [&](const Backend* backend) { return &backend->model != &model; });
  return found;
}

void Fleet::mark_down(Backend& backend, std::string_view cause) {
  bool was_up = false;
  dispatcher_.change([&](router::Router& router) {
    was_up = backend.up.exchange(false);
    router.set_up(backend.index, false);
  });
  if (was_up) log::warn("worker {} is down: {}", backend.name, cause);
}

void Fleet::mark_up(Backend& backend) {
  dispatcher_.change([&](router::Router& router) {
    backend.up = true;
    router.set_up(backend.index, true);
  });
}

bool Fleet::ready() {
  std::vector<bool> served(models_.size());
  for (const Backend* backend : backends()) {
    if (!backend->checked && !all_checked_) return false;
    if (backend->up && backend->membership == Membership::member) served[backend->model.index] = true;
  }
  all_checked_ = true;  // a worker that joins later does not take the proxy out of service
  return std::find(served.begin(), served.end(), false) == served.end();
}

std::optional<std::string> Fleet::launch_failure() const {
  for (const workers::Supervisor& supervisor : supervisors_) {
    if (auto failure = supervisor.failure()) return failure;
  }
  return std::nullopt;
}

}  // namespace warmline::proxy
