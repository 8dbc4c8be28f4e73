#pragma once

#include <optional>
#include <vector>

#include "proxy/models/health.hpp"
#include "proxy/turn/retry_policy.hpp"

namespace warmline::proxy {

// What a turn makes of its failed attempts: whose fault each was, and whether and where to try again.
class Failover {
 public:
  // `identity` is asked only when a request may be suspect. Throws Error if this one is banned.
  Failover(RetryPolicy& policy, const Health& health, Model& model, std::function<Key()> identity);

  // Takes note of an attempt's failure.
  void failed(const Error& error, const SharedWorker& worker, bool had_output);
  // After a death: checks whether the worker is gone, or only dropped this request. Blocks.
  void check_for_loss(const SharedWorker& worker, const workers::Engine& engine);
  // An engine died with the request in hand.
  void note_death();
  // A request is not taken from one death to the next.
  [[nodiscard]] bool has_killed_enough() const { return deaths_ >= (standing_ == Standing::clear ? 2 : 1); }
  // Whether to go on after the failure that was noted last.
  [[nodiscard]] bool allows_retry(const Worker& worker, std::size_t attempts, std::size_t max_retries);
  // Workers that erred are to blame, now that another could answer.
  void answered(Worker& worker);

  // When no worker is left: those that may be back already, as after a quick restart. Each is given once.
  [[nodiscard]] std::vector<SharedWorker> doubtful_workers();
  // Whether an engine that is being launched again could take the request.
  [[nodiscard]] bool awaits_launch() const;
  // Checks them now, and returns whether one can be tried. Blocks.
  [[nodiscard]] bool recheck(const std::vector<SharedWorker>& doubtful);

  [[nodiscard]] const std::vector<std::size_t>& avoid() const { return avoid_; }
  // What to tell the client when no worker is left.
  [[nodiscard]] Error exhausted() const { return failure_.value_or(no_worker()); }

 private:
  RetryPolicy& policy_;
  const Health& health_;
  Model& model_;
  std::function<Key()> identity_;
  Standing standing_ = Standing::clear;
  int deaths_ = 0;
  bool had_output_ = false;
  bool was_lost_ = false;  // the latest attempt's worker
  bool has_rechecked_ = false;
  std::optional<Error> failure_;  // of the latest attempt
  std::vector<std::size_t> avoid_;
  std::vector<SharedWorker> erred_;
  std::vector<SharedWorker> unreached_;
};

}  // namespace warmline::proxy
