#pragma once

#include <deque>
#include <optional>
#include <tuple>
#include <vector>

#include "proxy/core.hpp"

namespace warmline::proxy {

// Tells whether something else, such as a second proxy, uses an attached engine's slots. Replicas declare their
// engines in Valkey. Any other rival shows by its traces: a task in a slot that was not leased, or a turn that did
// not find what its slot held.
class Rivals {
 public:
  Rivals(Core& core, Backend& backend) : core_(core), backend_(backend) {}

  // Sets the backend's `contested`, and returns whether that changed. Blocks. To be called at each health check.
  bool update(const Probed& probed);

 private:
  // Stays equal for as long as this proxy sends a slot nothing.
  using Stamp = std::tuple<std::uint64_t, router::Seconds, bool, bool, std::size_t>;
  using Stamps = std::vector<std::optional<Stamp>>;  // by slot; nothing for one that is not watched now

  [[nodiscard]] Stamps stamps(std::size_t slots) const;
  std::size_t count_foreign_tasks(const Probed& probed);
  void declare(const Probed& probed, router::Seconds now);

  Core& core_;
  Backend& backend_;
  std::size_t checks_ = 0;
  Stamps stamps_;
  std::vector<std::optional<std::size_t>> tasks_;
  std::deque<router::Seconds> traces_;
  router::Seconds foreign_task_seen_{};
  router::Seconds seen_until_{};
  router::Seconds declared_until_{};
};

}  // namespace warmline::proxy
