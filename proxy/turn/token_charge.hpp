#pragma once

#include "proxy/access/tenants.hpp"
#include "proxy/report/turn_report.hpp"
#include "proxy/turn/relay.hpp"

namespace warmline::proxy {

// What one request takes from its tenant's tokens: an estimate at first, and in the end what the worker counted.
class TokenCharge {
 public:
  // Both must outlive it.
  TokenCharge(Tenant::Pass& pass, const TurnReport& report) : pass_(pass), report_(report) {}

  [[nodiscard]] bool is_estimated() const { return is_estimated_; }
  // What is new in the prompt is charged at once, so that many requests cannot all pass before the first has ended.
  // Throws Error (429) if the tenant has no tokens left, and tells the relay how long the client should wait.
  void charge_estimate(std::size_t prompt_tokens, Relay& relay);
  // Replaces the estimate by the worker's counts, as far as it gave any. A request that no worker began costs nothing.
  // `is_abandoned`: the client left while a worker had the request.
  void charge_in_full(const Relay& relay, bool is_abandoned);

 private:
  Tenant::Pass& pass_;
  const TurnReport& report_;
  bool is_estimated_ = false;
  std::size_t new_tokens_ = 0;  // in its prompt, by the estimate
};

}  // namespace warmline::proxy
