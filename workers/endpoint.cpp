#include "workers/endpoint.hpp"

#include <bit>

namespace warmline::workers {

Endpoint::Endpoint(router::Scheduler& scheduler, std::uint64_t lasting_id, std::string label,
                   std::shared_ptr<const ModelSettings> its_model, std::size_t model_index, config::Worker settings,
                   Launched origin, std::shared_ptr<Server> its_server)
    : id(lasting_id),
      index(scheduler.add_worker(lasting_id, model_index,
                                 {.weight = settings.duties.weight,
                                  .max_concurrent = settings.duties.max_concurrent,
                                  .only_prefills = settings.duties.role == config::Role::prefill,
                                  .server = std::bit_cast<std::uintptr_t>(its_server.get())})),
      name(std::move(label)),
      model(std::move(its_model)),
      config(std::move(settings)),
      launched(std::move(origin)),
      server(std::move(its_server)),
      scheduler_(scheduler) {}

HttpClient Endpoint::http(const config::Timeouts& timeouts) const {
  return {config.url.text(), config.api_key, timeouts.worker_connect, config.ca_file.string(), &stalls};
}

std::uint64_t Endpoint::start(const router::WorkerShape& shape, Key instance, std::vector<router::Frontier> frontiers) {
  std::uint64_t number = 0;
  unless_retired([&] {
    scheduler_.start_worker(index, shape, instance, std::move(frontiers));
    up_ = true;
    number = ++starts_;
  });
  return number;
}

bool Endpoint::report(std::uint64_t start, const std::function<void(router::Scheduler&)>& tell) {
  bool is_current = false;
  unless_retired([&] {
    is_current = start == starts_;
    if (is_current) tell(scheduler_);
  });
  return is_current;
}

void Endpoint::mark_up() {
  unless_retired([&] { scheduler_.set_up(index, up_ = true); });
}

void Endpoint::mark_down(std::string_view cause, log::Level level) {
  {
    const std::scoped_lock lock(notes_mutex_);
    trouble_ = cause;
  }
  if (!up_) return;  // an event loop must not wait for a start, which reads the store
  unless_retired([&] {
    if (!up_.exchange(false)) return;
    scheduler_.set_up(index, false);
    server->doubt();
    log::write(level, fmt::format("worker {} is down: {}", name, cause));
  });
}

std::string Endpoint::trouble() const {
  const std::scoped_lock lock(notes_mutex_);
  return trouble_;
}

void Endpoint::set_waking_route(std::string route) {
  const std::scoped_lock lock(notes_mutex_);
  waking_route_ = std::move(route);
}

std::string Endpoint::waking_route() const {
  const std::scoped_lock lock(notes_mutex_);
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
    withdrawn = scheduler_.withdraw_if_idle(index);
    if (withdrawn) up_ = false;
  });
  return withdrawn;
}

void Endpoint::set_draining(bool draining) {
  unless_retired([&] { scheduler_.set_draining(index, draining); });
}

void Endpoint::retire() {
  unless_retired([&] {
    up_ = false;
    retired_ = true;
    server->release_slots(id);
    scheduler_.remove_worker(index);
  });
}

}  // namespace warmline::workers
