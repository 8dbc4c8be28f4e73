// What stays of a worker while its engine's processes come and go.
#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <mutex>
#include <string>

#include "router/queue/scheduler.hpp"
#include "telemetry/log.hpp"
#include "workers/calls/http_client.hpp"
#include "workers/launch/supervisor.hpp"
#include "workers/model_settings.hpp"
#include "workers/server.hpp"

namespace warmline::workers {

inline constexpr std::array<std::string_view, 4> kv_event_names{"stored", "removed", "cleared", "gap"};

// Where a launched engine runs. An attached one has no supervisor.
struct Launched {
  std::shared_ptr<const Supervisor> supervisor;
  std::size_t replica = 0;

  [[nodiscard]] Supervisor::Status status() const {
    return supervisor ? supervisor->status(replica) : Supervisor::Status();
  }
};

// One worker's address and its place in the scheduler, which outlast the processes of its engine. Thread-safe.
class Endpoint {
 public:
  // It is down until an engine starts. Throws Error (409) if a model of the same name has a worker on that server, and
  // std::runtime_error if its certificates cannot be loaded.
  Endpoint(std::shared_ptr<router::Scheduler> its_scheduler, std::uint64_t lasting_id, std::string label,
           std::shared_ptr<const ModelSettings> its_model, config::WorkerConfig settings, Launched origin,
           std::shared_ptr<Server> its_server);

  [[nodiscard]] HttpClient http(const config::Timeouts& timeouts) const {
    return {peer, timeouts.worker_connect, &outages};
  }
  // The name that the config gives the model on this worker.
  [[nodiscard]] const std::string& model_name() const {
    return config.model.empty() ? model->listed_name() : config.model;
  }

  [[nodiscard]] bool is_up() const { return up_; }
  // As Scheduler::start_worker. Returns a number for this start.
  std::uint64_t start(const router::WorkerShape& shape, Key instance = {},
                      std::vector<router::Frontier> frontiers = {});
  // Runs `tell` unless another start has followed that one, or the worker has left. False if so.
  bool report(std::uint64_t start, const std::function<void(router::Scheduler&)>& tell);
  void mark_up();
  // Takes it out of service until it passes its next check.
  void mark_down(std::string_view cause, log::Level level = log::Level::warn);
  // Why it was last found to be down.
  [[nodiscard]] std::string trouble() const;
  // For a server that loads and unloads the model by itself: a GET route that answers once the model is loaded.
  void set_waking_route(std::string route);
  [[nodiscard]] std::string waking_route() const;
  // Throws Error if another model leases the slots of that process.
  void claim_slots(const std::string& process);
  [[nodiscard]] bool withdraw_if_idle();
  void set_draining(bool draining);
  // Gives up its place for good. Work that ends later changes nothing for whoever gets that place.
  void retire();

  const std::uint64_t id;  // stays the same over restarts of the proxy
  const std::string name;
  const std::shared_ptr<const ModelSettings> model;
  const config::WorkerConfig config;
  const Launched launched;
  const std::shared_ptr<Server> server;
  const Peer peer;
  const std::shared_ptr<router::Scheduler> scheduler;
  const std::size_t index;  // in that scheduler
  // Rises when it is found down and others can take over, which ends the calls that wait for a first answer from it.
  std::atomic<std::uint64_t> outages = 0;
  Semaphore calls{16};  // that take no slot, such as those to describe a prompt
  std::array<std::atomic<std::uint64_t>, kv_event_names.size()> kv_events{};  // that were followed, by kind

 private:
  template <typename Change>
  void unless_retired(Change change) {
    const std::scoped_lock lock(mutex_);
    if (!retired_) change();
  }

  [[nodiscard]] std::size_t enlist() const;

  mutable std::mutex mutex_;
  std::atomic<bool> up_ = false;
  std::uint64_t starts_ = 0;
  bool retired_ = false;
  std::string trouble_;
  std::string waking_route_;
};

}  // namespace warmline::workers
