#pragma once

#include "tools/simulate/simulated_worker.hpp"

namespace warmline::router::sim {

// An engine that manages its slots and snapshots by itself. It saves when warmline would:
// before it overwrites a conversation, and when one has grown a lot or sat idle.
class ManagedWorker final : public SimulatedWorker {
 public:
  ManagedWorker(Replay& replay, std::size_t index);

  void submit(Job job) override;
  // Files count less the time to read them.
  [[nodiscard]] std::size_t overlap(RequestId id) const override;

 private:
  struct Use {
    bool busy = false;
    Seconds used{};
  };

  void admit();
  [[nodiscard]] std::optional<std::size_t> pick_slot(RequestId id) const;
  void start(const Job& job, std::size_t slot);
  void leave(std::size_t slot);
  void save(std::size_t slot, std::size_t min_unsaved);

  Replay& replay_;
  const Trace& trace_;
  SimulatedEngine& engine_;
  std::vector<Use> uses_;
  std::deque<Job> queue_;
  PromptSet present_;  // in a slot or in the queue
};

}  // namespace warmline::router::sim
