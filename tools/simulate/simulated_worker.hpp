#pragma once

#include <memory>

#include "router/caches/rank.hpp"
#include "tools/simulate/replay.hpp"

namespace warmline::router::sim {

// An engine that queues requests in order and manages its cache by itself.
class SimulatedWorker {
 public:
  struct Job {
    RequestId request = 0;
    std::function<void(std::size_t cached)> first_token;
    Action done;
  };

  SimulatedWorker() = default;
  SimulatedWorker(const SimulatedWorker&) = delete;
  SimulatedWorker& operator=(const SimulatedWorker&) = delete;
  virtual ~SimulatedWorker() = default;

  virtual void submit(Job job) = 0;
  // The tokens that the prompt would reuse here, counting queued prompts.
  [[nodiscard]] virtual std::size_t overlap(RequestId id) const = 0;
  // Nothing if it does not tell.
  [[nodiscard]] virtual std::optional<LoadReport> report() const { return std::nullopt; }
};

// Of the kind that the fleet's spec names.
std::unique_ptr<SimulatedWorker> make_worker(Replay& replay, std::size_t index);

}  // namespace warmline::router::sim
