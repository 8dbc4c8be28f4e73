#pragma once

#include "proxy/models/fleet.hpp"
#include "proxy/models/health.hpp"

namespace warmline::proxy {

// Starts and stops a model's engines. Its calls block.
struct LoadSteps {
  // Launches them, and gives the model a worker for each. Throws std::runtime_error.
  [[nodiscard]] std::shared_ptr<workers::Supervisor> launch(Model& model, workers::LaunchSpec spec) const;
  // Returns once one of them has been probed, or `stopped` turns true. Throws std::runtime_error if none can start.
  void wait_until_up(Model& model, const workers::Supervisor& supervisor, const workers::Cancelled& stopped) const;
  // Saves their frontiers, stops them, and removes their workers. At a shutdown it leaves all that to the monitor.
  void stop(Model& model, workers::Supervisor& supervisor) const;

  Fleet& fleet;
  const Health& health;
  router::Scheduler& scheduler;
  Pool& pool;
};

}  // namespace warmline::proxy
