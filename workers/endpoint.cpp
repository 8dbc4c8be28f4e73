#include "workers/endpoint.hpp"

namespace warmline::workers {

Endpoint::Endpoint(std::shared_ptr<router::Scheduler> its_scheduler, std::uint64_t lasting_id, std::string label,
                   std::shared_ptr<const ModelSettings> its_model, config::WorkerConfig settings, Launched origin,
                   std::shared_ptr<Server> its_server)
    : id(lasting_id),
      name(std::move(label)),
      model(std::move(its_model)),
      config(std::move(settings)),
      launched(std::move(origin)),
      server(std::move(its_server)),
      peer(config.url, config.api_key, config.ca_file),
      scheduler(std::move(its_scheduler)),
      index(enlist()) {}

// A namesake that a reload has removed counts too, since their workers would have the same id.
std::size_t Endpoint::enlist() const {
  if (!server->join(model->config.name))
    throw Error(409, "worker_exists", fmt::format("the model has a worker at the address of {} already", name));
  return scheduler->add_worker(id, {.weight = config.duties.weight,
                                    .max_concurrent = config.duties.max_concurrent,
                                    .only_prefills = config.duties.role == config::Role::prefill,
                                    .server = server->load});
}

std::uint64_t Endpoint::start(const router::WorkerShape& shape, Key instance, std::vector<router::Frontier> frontiers) {
  std::uint64_t number = 0;
  unless_retired([&] {
    scheduler->start_worker(index, shape, instance, std::move(frontiers));
    up_ = true;
    number = ++starts_;
  });
  return number;
}

bool Endpoint::report(std::uint64_t start, const std::function<void(router::Scheduler&)>& tell) {
  bool is_current = false;
  unless_retired([&] {
    is_current = start == starts_;
    if (is_current) tell(*scheduler);
  });
  return is_current;
}

void Endpoint::mark_up() {
  unless_retired([&] { scheduler->set_up(index, up_ = true); });
}

void Endpoint::mark_down(std::string_view cause, log::Level level) {
  {
    const std::scoped_lock lock(mutex_);
    trouble_ = cause;
    if (!up_.exchange(false)) return;
    scheduler->set_up(index, false);
  }
  server->doubt();
  log::write(level, fmt::format("worker {} is down: {}", name, cause));
}

std::string Endpoint::trouble() const {
  const std::scoped_lock lock(mutex_);
  return trouble_;
}

void Endpoint::set_waking_route(std::string route) {
  const std::scoped_lock lock(mutex_);
  waking_route_ = std::move(route);
}

std::string Endpoint::waking_route() const {
  const std::scoped_lock lock(mutex_);
  return waking_route_;
}

void Endpoint::claim_slots(const std::string& process) {
  std::string holder;
  unless_retired([&] { holder = server->claim_slots(process, id, model->config.name); });
  if (holder == model->config.name) return;
  throw declined(fmt::format("its slots serve the model '{}'. To give that a second name, use `aliases`", holder));
}

bool Endpoint::withdraw_if_idle() {
  bool withdrawn = false;
  unless_retired([&] {
    withdrawn = scheduler->withdraw_if_idle(index);
    if (withdrawn) up_ = false;
  });
  return withdrawn;
}

void Endpoint::set_draining(bool draining) {
  unless_retired([&] { scheduler->set_draining(index, draining); });
}

void Endpoint::retire() {
  unless_retired([&] {
    up_ = false;
    retired_ = true;
    server->leave(model->config.name, id);
    scheduler->remove_worker(index);
  });
}

}  // namespace warmline::workers
