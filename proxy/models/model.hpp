#pragma once

#include <array>
#include <vector>

#include "proxy/models/worker.hpp"
#include "workers/launch/launcher.hpp"

namespace warmline::proxy {

// What a model's workers can all do, as far as they have been probed.
struct Abilities {
  bool composes = false;          // some engine knows a prompt's tokens
  bool tokenizes = false;         // or can tell them
  bool keyed_by_workers = false;  // every worker repairs histories itself
  bool continues_answers = true;
  bool continues_calls = true;
  OptionRules options;
  workers::ModelNames names;

  bool operator==(const Abilities&) const = default;
};

enum class ModelState : std::uint8_t { loaded, unloaded, downloading, loading, unloading, failed, down };
inline constexpr std::array<std::string_view, 7> model_state_names{"loaded",    "unloaded", "downloading", "loading",
                                                                   "unloading", "failed",   "down"};
inline std::string_view name(ModelState state) { return model_state_names.at(static_cast<std::size_t>(state)); }

// Where a model stands.
struct Residence {
  ModelState state = ModelState::down;
  bool loads_on_demand = false;
  bool has_place = false;  // the loader still has to do with it
  workers::ModelFacts facts;
  std::string failure;  // of its latest load
  double progress = 1;  // of its download
};

// A model's runtime: its settings and its workers. Whoever serves one of its turns holds it, so it can be dropped
// from the fleet at any time. Thread-safe.
class Model {
 public:
  using Workers = std::shared_ptr<const std::vector<SharedWorker>>;

  Model(std::shared_ptr<workers::ModelSettings> its_settings, std::size_t its_index)
      : settings(std::move(its_settings)), index(its_index) {}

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
  [[nodiscard]] std::string aliases_json() const;
  [[nodiscard]] Error load_error(std::string_view cause) const;

  void set_residence(Residence launched);
  void add(SharedWorker worker);
  void remove(const Worker& worker);
  // To be called when a worker has a new engine.
  void update_abilities();

  const std::shared_ptr<workers::ModelSettings> settings;
  const std::size_t index;                // in the scheduler
  std::atomic<std::size_t> requests = 0;  // that have chosen it
  mutable Lane engine_calls;
  std::atomic<bool> is_retired = false;  // a reload has removed it

 private:
  mutable std::mutex mutex_;
  Workers workers_ = std::make_shared<const std::vector<SharedWorker>>();
  Reloadable<Abilities> abilities_{Abilities()};
  Residence launched_;
  double prefill_seconds_per_token_ = 0;  // of the launched worker that left last
};

using SharedModel = std::shared_ptr<Model>;

// Counts a request among its model's.
class ModelUse {
 public:
  explicit ModelUse(SharedModel chosen) : model(std::move(chosen)) { ++model->requests; }
  ModelUse(const ModelUse&) = delete;
  ModelUse& operator=(const ModelUse&) = delete;
  ~ModelUse() { --model->requests; }

  const SharedModel model;
};

}  // namespace warmline::proxy
