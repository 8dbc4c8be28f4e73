#pragma once

#include <shared_mutex>

#include "proxy/fleet/model.hpp"

namespace warmline::proxy {

// The models that are served, and which workers belong to each. Thread-safe.
class Fleet {
 public:
  // Adds the config's models.
  Fleet(const config::Config& config, const Hasher& hasher, router::Scheduler& scheduler);

  // Starts the engines that it launches. Throws std::runtime_error, and then adds nothing.
  SharedModel add_model(const config::Model& settings);
  // Its queued requests fail at once. Its launched engines stop when the turns under way have ended.
  void drop_model(const Model& model);
  // A sole model answers to any name. Null if there is none by this one.
  [[nodiscard]] SharedModel find_model(std::string_view name) const;
  [[nodiscard]] std::vector<SharedModel> models() const;
  [[nodiscard]] std::vector<SharedWorker> workers() const;

  // It gets turns once it has been probed. One that is leaving with these settings stays instead. Throws Error (409)
  // if its address is in use.
  SharedWorker attach(Model& model, const config::Worker& settings);
  // These three return at once. A draining worker finishes its turns and saves its frontiers.
  void drain(Worker& worker);
  void resume(Worker& worker);
  // Drains it; the monitor then calls `finish_removal`. Throws Error (409) for a launched engine.
  void remove(Worker& worker);
  // Removes a leaving worker if it has drained.
  bool finish_removal(Model& model, Worker& worker);

  // Every worker of the start has been checked, and each model has one that takes turns.
  [[nodiscard]] bool ready();
  // Why a launched engine cannot start, with the tail of its log.
  [[nodiscard]] std::optional<std::string> launch_failure() const;

 private:
  void launch(Model& model, const config::Launch& launch);
  SharedWorker add_worker(Model& model, std::string name, const config::Worker& settings, workers::Launched launched);

  const config::Config& config_;
  const Hasher& hasher_;
  router::Scheduler& scheduler_;
  std::atomic<bool> all_checked_ = false;
  std::mutex membership_mutex_;  // taken before the other
  mutable std::shared_mutex mutex_;
  std::vector<SharedModel> models_;
};

}  // namespace warmline::proxy
