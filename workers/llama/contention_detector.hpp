#pragma once

#include <atomic>
#include <deque>
#include <optional>
#include <tuple>
#include <vector>

#include "workers/engine.hpp"
#include "workers/llama/client.hpp"

namespace warmline::workers::llama {

// Tells whether something else, such as a second proxy, uses an attached engine's slots. Replicas declare their
// engines in Valkey. Any other rival shows by its traces: a task in a slot that was not leased, or a turn that did
// not find what its slot held.
class ContentionDetector {
 public:
  ContentionDetector(const Engine& engine, const Client& client, std::size_t slots)
      : engine_(engine), client_(client), slots_(slots) {}

  // Returns whether `is_contested` has changed. Blocks. To be called at each check.
  bool update(bool is_asleep);
  // These two are thread-safe.
  [[nodiscard]] bool is_contested() const { return contested_; }
  void note_surprise() { ++surprises_; }

 private:
  // Stays equal for as long as this proxy sends a slot nothing.
  using Stamp = std::tuple<std::uint64_t, Seconds, bool, bool, std::size_t>;
  using Stamps = std::vector<std::optional<Stamp>>;  // by slot; nothing for one that is not watched now

  [[nodiscard]] Stamps stamps() const;
  [[nodiscard]] bool is_time_to_look();
  std::size_t count_foreign_tasks();
  void declare(Seconds now);

  const Engine& engine_;
  const Client& client_;
  std::size_t slots_;
  std::atomic<bool> contested_ = false;
  std::atomic<std::size_t> surprises_ = 0;  // since the last check
  std::size_t checks_since_look_ = SIZE_MAX / 2;
  std::size_t quiet_looks_ = 0;  // since the engine was last seen to be used
  std::uint64_t last_grant_ = 0;
  Stamps stamps_;
  std::vector<std::optional<std::size_t>> tasks_;
  std::deque<Seconds> traces_;
  Seconds foreign_task_seen_{};
  Seconds seen_until_{};
  Seconds declared_until_{};
};

}  // namespace warmline::workers::llama
