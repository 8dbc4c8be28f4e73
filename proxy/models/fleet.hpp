#pragma once

#include <shared_mutex>

#include "proxy/models/model.hpp"

namespace warmline::proxy {

// The models that are served, and which workers belong to each. Thread-safe.
class Fleet {
 public:
  enum class Quietly : bool { no, yes };

  // Adds the config's models, with their attached workers.
  Fleet(const Settings& settings, const Hasher& hasher, router::Scheduler& scheduler);

  // It has no workers yet.
  SharedModel add_model(const config::Model& settings);
  // No further request finds it. The monitor drains its workers once its last one has ended, and then drops it.
  void retire_model(Model& model);
  void drop_model(const Model& model);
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

  // It gets turns once it has been probed. One that is leaving with these settings stays instead. Throws Error (409)
  // if the model has a worker at its address.
  SharedWorker attach(Model& model, const config::Worker& settings);
  // These three return at once. A draining worker finishes its turns and saves its frontiers.
  void drain(Worker& worker, Quietly quietly = Quietly::no);
  void resume(Worker& worker);
  // Drains it; the monitor then calls `finish_removal`. Throws Error (409) for a launched engine.
  void remove(Worker& worker);
  // Its turns have ended, and its conversations have been saved or handed over, as far as they will be.
  [[nodiscard]] bool is_drained(const Worker& worker) const;
  // Removes a leaving worker if it has drained.
  bool finish_removal(Model& model, Worker& worker);

  // A worker for each replica.
  void add_launched(Model& model, const std::shared_ptr<const workers::Supervisor>& supervisor,
                    const std::string& engine);
  void remove_launched(Model& model, Worker& worker);

  // Hands the slots that have something to settle or save to the pool. With `leaving`, every frontier is due.
  void start_upkeep(Pool& pool, bool leaving) const;

  // Each model is up, and every worker of the start has been checked.
  [[nodiscard]] bool ready();

 private:
  SharedWorker add_worker(Model& model, std::string name, const config::Worker& settings, workers::Launched launched);
  [[nodiscard]] std::shared_ptr<workers::Server> server_at(const config::Url& url) const;

  const Settings& settings_;
  const Hasher& hasher_;
  router::Scheduler& scheduler_;
  std::atomic<bool> all_checked_ = false;
  std::mutex membership_mutex_;  // taken before the other
  mutable std::shared_mutex mutex_;
  std::vector<SharedModel> models_;
  std::vector<SharedModel> retired_;
};

}  // namespace warmline::proxy
