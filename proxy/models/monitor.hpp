#pragma once

#include <atomic>
#include <list>
#include <map>

#include "proxy/models/discovery.hpp"
#include "proxy/models/health.hpp"

namespace warmline::proxy {

// Starts all recurring work, on the pool: discovery, health checks, the upkeep of slots, and whatever else it is given.
// For one thread.
class Monitor {
 public:
  Monitor(const Settings& settings, Fleet& fleet, const Health& health, Pool& pool, Metrics& metrics)
      : settings_(settings), fleet_(fleet), health_(health), pool_(pool), metrics_(metrics) {}
  Monitor(const Monitor&) = delete;
  Monitor& operator=(const Monitor&) = delete;
  ~Monitor() { pool_.wind_down(); }

  void every(config::Duration interval, std::function<void()> job) { tasks_.emplace_back(interval, std::move(job)); }
  // To be called every few tens of milliseconds.
  void tick();
  // Ends the work under way, then saves every frontier that is worth it.
  void leave();

 private:
  // A job that runs at most once at a time.
  struct PeriodicTask {
    PeriodicTask(config::Duration period, std::function<void()> work) : interval(period), job(std::move(work)) {}

    config::Duration interval;
    std::function<void()> job;
    std::atomic<bool> running = false;
    std::chrono::steady_clock::time_point last;
  };

  struct Lookup {
    explicit Lookup(Discovery source)
        : discovery(std::move(source)), task(discovery.source().interval, [this] { discovery(); }) {}

    Discovery discovery;
    PeriodicTask task;
  };

  void start_if_due(PeriodicTask& task);
  void look_up(const SharedModel& model);
  void watch(const SharedModel& model);
  void see_off(const SharedModel& model);

  const Settings& settings_;
  Fleet& fleet_;
  const Health& health_;
  Pool& pool_;
  Metrics& metrics_;
  std::list<PeriodicTask> tasks_;
  std::map<SharedWorker, PeriodicTask> checks_;
  std::map<SharedModel, std::list<Lookup>> lookups_;
};

}  // namespace warmline::proxy
