#pragma once

#include <list>
#include <unordered_map>

#include "tools/simulate/simulated_worker.hpp"

namespace warmline::router::sim {

// A pool of KV blocks. Running requests pin theirs, and of the others the least recently used go first, a prompt's end
// before its start.
class BlockPool {
 public:
  BlockPool(const Trace& trace, std::size_t capacity_tokens) : trace_(trace), capacity_(capacity_tokens) {}

  [[nodiscard]] std::size_t cached(RequestId id) const;
  // False if running requests leave no room. It takes the room for the whole reply at once.
  bool pin(RequestId id);
  void unpin(RequestId id);
  [[nodiscard]] double used() const { return static_cast<double>(pinned_) / static_cast<double>(capacity_); }

 private:
  struct Block {
    std::size_t pins = 0;
    std::list<std::int64_t>::iterator place;  // among the free ones
  };

  [[nodiscard]] std::size_t unhashed(RequestId id) const;

  const Trace& trace_;
  std::size_t capacity_;
  std::size_t pinned_ = 0;
  std::unordered_map<std::int64_t, Block> blocks_;
  std::list<std::int64_t> free_;
};

// An engine like vLLM. Each step gives every reply a token, and prefills a chunk of the prompts that have a seat.
class BatchingWorker final : public SimulatedWorker {
 public:
  BatchingWorker(Replay& replay, std::size_t index);

  void submit(Job job) override;
  [[nodiscard]] std::size_t overlap(RequestId id) const override;
  [[nodiscard]] std::optional<LoadReport> report() const override;

 private:
  struct Running {
    Job job;
    std::size_t cached = 0;
    std::size_t position = 0;   // of its prefill
    std::size_t remaining = 0;  // tokens of its reply, after the first
    std::size_t chunk = 0;      // that the current step prefills
  };

  bool admit();
  void begin_step();
  void end_at(std::size_t steps);
  void end_step();

  Replay& replay_;
  const Trace& trace_;
  const FleetSpec& spec_;
  const SimulatedEngine& engine_;
  BlockPool pool_;
  std::deque<Job> queue_;
  PromptSet queued_;
  std::vector<Running> running_;
  // While nothing is prefilled, many equal steps are taken as one.
  Seconds began_{};
  Seconds step_time_{};
  std::size_t steps_ = 0;  // 0: idle
  std::uint64_t plan_ = 0;
  bool prefills_ = false;
};

}  // namespace warmline::router::sim
