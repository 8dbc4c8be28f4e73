// The models that are served, and the plan for the devices that they share.
#pragma once

#include <map>
#include <mutex>
#include <shared_mutex>

#include "proxy/models/discovery.hpp"

namespace warmline::proxy {

// Thread-safe.
class Fleet {
 public:
  // Adds the config's models, with their attached workers.
  Fleet(const workers::Services& services, router::Catalog& catalog, Handovers handovers);

  // It has no workers yet.
  SharedModel add_model(const config::Model& settings);
  // No further request finds it. Its workers are drained once its last one has ended, and then it is dropped.
  void retire_model(Model& model);

  // By its name or an alias. Null if there is none.
  [[nodiscard]] SharedModel model_named(std::string_view name) const;
  // The same, but the default model answers to any name, and a sole one to those that its engines would take.
  [[nodiscard]] SharedModel find_model(std::string_view name) const;
  // What the model answers to as a sole one, beside its name and aliases.
  [[nodiscard]] const workers::ModelNames& other_names(const Model& model) const;
  [[nodiscard]] std::vector<SharedModel> models() const;
  // These two include what is retired.
  [[nodiscard]] std::vector<SharedModel> all_models() const;
  [[nodiscard]] std::vector<SharedWorker> workers() const;
  // In all queues together: the requests that wait, and those of them that wait for room in a cache.
  [[nodiscard]] std::size_t queued() const;
  [[nodiscard]] std::size_t held() const;
  // Each model is up, and every worker of the start has been checked.
  [[nodiscard]] bool ready();
  // Each source of workers has answered once, and the workers of the start have been checked. None may be up.
  [[nodiscard]] bool has_started() const { return has_started_; }

  // Lets time pass for each model, and decides which to load and unload. Returns how soon it should be called again.
  // For one thread.
  std::chrono::milliseconds tick();
  // Ends the work under way, then saves every frontier that is worth it.
  void leave();

 private:
  // True if some model is on its way in or out.
  bool plan_devices(const std::vector<SharedModel>& all);
  void wind_up(const SharedModel& model);
  [[nodiscard]] bool are_workers_checked() const;

  const Settings& settings_;
  Commons commons_;
  std::map<SharedModel, Discoveries> discoveries_;
  std::atomic<bool> all_checked_ = false;
  std::atomic<bool> has_started_ = false;
  mutable std::shared_mutex mutex_;
  std::vector<SharedModel> models_;
  std::vector<SharedModel> retired_;
};

}  // namespace warmline::proxy
