// One model as requests see it: its settings, its workers and its queue.
#pragma once

#include <array>
#include <vector>

#include "proxy/models/load_life.hpp"
#include "proxy/models/retry_policy.hpp"
#include "proxy/models/worker.hpp"
#include "workers/launch/launcher.hpp"

namespace warmline::proxy {

// What a model's workers can all do, as far as they have been probed.
struct Abilities {
  workers::Preparation preparation = workers::Preparation::keyed;  // the most that any asks for
  bool continues_answers = true;
  bool continues_calls = true;
  OptionRules options;
  workers::ModelNames names;

  bool operator==(const Abilities&) const = default;
};

inline constexpr std::array<std::string_view, 7> model_state_names{"loaded",    "unloaded", "downloading", "loading",
                                                                   "unloading", "failed",   "down"};
inline std::string_view name(ModelState state) { return model_state_names.at(static_cast<std::size_t>(state)); }

// Where a model stands.
struct Residence {
  ModelState state = ModelState::down;
  bool loads_on_demand = false;
  bool has_place = false;  // it has engines, or a job that concerns them
  workers::ModelFacts facts;
  std::string failure;  // of its latest load
  double progress = 1;  // of its download
  std::string group;
  std::vector<std::string> devices;  // the GPUs that warmline has given its engines
  std::uint64_t spilled_bytes = 0;   // that did not fit on them
};

inline router::QueueLimit queue_limit(const config::Config& config) {
  return {config.limits.queue, config.tenants.size() > 1};
}

// Whoever serves one of its turns holds it, so it can be dropped from the fleet at any time. Thread-safe.
class Model {
 public:
  using Workers = std::shared_ptr<const std::vector<SharedWorker>>;

  Model(const Model&) = delete;
  Model& operator=(const Model&) = delete;

  [[nodiscard]] const std::string& name() const { return settings->config.name; }
  // As last reloaded.
  [[nodiscard]] const config::Model& config() const { return settings->tuning->source; }
  [[nodiscard]] const Abilities& abilities() const { return *abilities_; }
  // As they are now.
  [[nodiscard]] Workers workers() const;
  // The one that a lease is for. Null if it has been removed since.
  [[nodiscard]] SharedWorker worker_at(std::size_t worker_index) const;
  // Whether another worker could take this one's turns.
  [[nodiscard]] bool has_substitute(const Worker& worker) const;

  // By its launched engines and its other workers together.
  [[nodiscard]] Residence residence() const;
  // A request would be served, if need be after a load.
  [[nodiscard]] bool is_up() const;
  // It is retired, and its last request has ended.
  [[nodiscard]] bool is_gone() const { return is_retired && requests == 0; }
  [[nodiscard]] Error load_error(std::string_view cause) const;

  const std::shared_ptr<workers::ModelSettings> settings;
  const std::shared_ptr<router::Scheduler> scheduler;
  RetryPolicy retries;
  std::atomic<std::size_t> requests = 0;  // that have chosen it
  std::atomic<bool> is_retired = false;   // a reload has removed it

 protected:
  Model(const config::Model& wanted, router::SavePolicy policy, router::Catalog& catalog, router::FleetStore& store)
      : settings(std::make_shared<workers::ModelSettings>(wanted)),
        scheduler(std::make_shared<router::Scheduler>(settings->rules, policy, catalog, store)) {}
  ~Model() = default;

  void set_residence(Residence launched);
  void add(SharedWorker worker);
  void erase(const Worker& worker);
  // To be called when a worker has a new engine.
  void update_abilities();

 private:
  mutable std::mutex mutex_;
  Workers workers_ = std::make_shared<const std::vector<SharedWorker>>();
  Reloadable<Abilities> abilities_{Abilities()};
  Residence launched_;
  double prefill_seconds_per_token_ = 0;  // of the launched worker that left last
};

}  // namespace warmline::proxy
