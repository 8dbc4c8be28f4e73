#pragma once

#include <vector>

#include "proxy/fleet/worker.hpp"

namespace warmline::proxy {

// What a model's workers can all do, as far as they have been probed.
struct Abilities {
  bool composes = false;          // some engine knows a prompt's tokens
  bool tokenizes = false;         // or can tell them
  bool keyed_by_workers = false;  // every worker repairs histories itself
  bool continues_answers = true;
  bool continues_calls = true;
  OptionRules options;

  bool operator==(const Abilities&) const = default;
};

// A model's runtime: its settings and its workers. Whoever serves one of its turns holds it, so it can be dropped
// from the fleet at any time. Thread-safe.
class Model {
 public:
  using Workers = std::shared_ptr<const std::vector<SharedWorker>>;

  Model(std::shared_ptr<workers::ModelSettings> its_settings, std::size_t its_index)
      : settings(std::move(its_settings)), index(its_index) {}

  [[nodiscard]] const std::string& name() const { return settings->config.name; }
  [[nodiscard]] const Abilities& abilities() const { return *abilities_; }
  // As they are now.
  [[nodiscard]] Workers workers() const;
  // The one that a lease is for. Null if it has been removed since.
  [[nodiscard]] SharedWorker worker_at(std::size_t worker_index) const;
  // Whether another worker could take this one's turns.
  [[nodiscard]] bool has_substitute(const Worker& worker) const;

  void add(SharedWorker worker);
  void remove(const Worker& worker);
  // To be called when a worker has a new engine.
  void update_abilities();

  const std::shared_ptr<workers::ModelSettings> settings;
  const std::size_t index;  // in the scheduler

 private:
  mutable std::mutex mutex_;
  Workers workers_ = std::make_shared<const std::vector<SharedWorker>>();
  Reloadable<Abilities> abilities_{Abilities()};
};

using SharedModel = std::shared_ptr<Model>;

}  // namespace warmline::proxy
