#pragma once

#include "proxy/cache/slot_work.hpp"
#include "proxy/turn/wishing.hpp"
#include "router/verdict.hpp"
#include "transcript/rope.hpp"

namespace warmline::proxy {

// What a host's response head says of a turn.
struct Told {
  std::optional<router::Source> source;
  std::optional<router::Miss> miss;
  std::optional<std::size_t> saved;
  std::string engine;
  std::string paging;
};

// A request on the worker that it was granted: what is sent there, and what the answer teaches. It does no I/O, but for
// `prepare`.
class Attempt {
 public:
  Attempt(Core& core, std::shared_ptr<Request> request, Wanted wanted, SharedLease lease);

  [[nodiscard]] Backend& backend() const { return backend_; }
  [[nodiscard]] bool is_on_host() const { return probed_->profile.is_host(); }
  // False if the worker's engine has changed since the prompt was composed.
  [[nodiscard]] bool is_current() const;

  [[nodiscard]] bool needs_preparing() const;
  // Blocks. Throws Error.
  void prepare(const std::function<bool()>& cancelled);

  // The worker is asked for a stream, whatever the client asked for.
  [[nodiscard]] bool streams() const;
  // The body for the worker. From here on, the slot counts as holding the prompt.
  [[nodiscard]] Rope start(bool without_output_limit);
  void accepted();
  void refused(int status);
  // The reply was cut off after it had begun, so the whole prompt is in the slot.
  void cut_off();
  // If the client gets it, there can be no other attempt, and the request is shed unless a slot must be settled.
  void first_output();
  void hear(Told told) { told_ = std::move(told); }
  [[nodiscard]] const std::optional<Told>& told() const { return told_; }

  // Fills in what is known so far, given the engine's count of reused tokens if it has told.
  void describe(TurnReport& report, std::optional<std::size_t> cached) const;
  // Records the reply, learns from its counts, and hands the slot over to be settled.
  void finish(Reply reply, TurnReport& report);

 private:
  [[nodiscard]] router::SlotLease* slot() const { return lease_->grant.lease ? &*lease_->grant.lease : nullptr; }
  [[nodiscard]] router::Placement placement() const;
  [[nodiscard]] router::Forecast forecast() const;
  [[nodiscard]] router::Reason shortfall(const router::Record& reply) const;
  void learn_from(const Usage& usage, TurnReport& report);
  void correct_plan(const router::Verdict& verdict);
  void settle(Reply reply, Key key);

  Core& core_;
  std::shared_ptr<Request> request_;
  Wanted wanted_;
  SharedLease lease_;
  Backend& backend_;
  std::shared_ptr<const Probed> probed_;
  Occupant occupant_;
  router::Forecast forecast_;
  Prepared prepared_;
  router::Frontier before_;  // the slot, just before the request was sent
  bool rewinds_ = false;     // the plan counts on going back in the slot's state
  std::string rewritten_;
  std::optional<Told> told_;
  std::optional<router::PendingReply> pending_;
};

}  // namespace warmline::proxy
