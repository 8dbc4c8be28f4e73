// Every decision about one model's health, loading, draining and handovers. Events are calls on its parts, and each
// step turns them and the facts into effects. It does no I/O and reads no clock.
#pragma once

#include <map>

#include "proxy/models/load_life.hpp"
#include "proxy/models/worker_life.hpp"

namespace warmline::proxy {

struct ModelLoop {
  struct Facts {
    std::map<std::size_t, WorkerFacts> workers;  // `has_substitute` is left to the loop
    LoadFacts load;
    Key identities;  // a digest of those that its engines' snapshots have; none while one is being worked out
  };

  [[nodiscard]] Effects step(const Facts& facts, const config::Config& config, Seconds now);

  std::map<std::size_t, WorkerLife> workers;  // by their index in the router
  LoadLife load;
  Key reviewed_identities;  // for which void snapshots were last looked for
};

}  // namespace warmline::proxy
