#pragma once

#include "proxy/access/tenants.hpp"
#include "proxy/report/turn_report.hpp"
#include "proxy/turn/relay.hpp"
#include "proxy/turn/waiting.hpp"

namespace warmline::proxy {

// What one request takes from its tenant's tokens: an estimate at first, and in the end what the worker counted.
class TokenCharge {
 public:
  // Both must outlive it.
  TokenCharge(Tenant::Pass& pass, const TurnReport& report) : pass_(pass), report_(report) {}
  TokenCharge(const TokenCharge&) = delete;
  TokenCharge& operator=(const TokenCharge&) = delete;
  ~TokenCharge() { release(); }

  [[nodiscard]] bool has_limit() const { return pass_.tenant().settings().tokens_per_minute != 0; }
  [[nodiscard]] bool is_estimated() const { return is_estimated_; }
  // Its tenant had too many requests waiting for tokens, which another model would not change.
  [[nodiscard]] bool found_no_place() const { return found_no_place_; }
  // What is new in the prompt is charged at once, so that many requests cannot all pass before the first has ended.
  // Throws Error (429) if the tenant has no tokens left, and tells the relay how long the client should wait.
  void charge_estimate(std::size_t prompt_tokens, Relay& relay);
  // Waits until the tenant's replies under way leave tokens for this one. They may use fewer than they asked for, so it
  // is refused only once the tokens are really gone, or after `timeouts.queue`. Throws Error as above.
  http::Task<> set_aside_reply(json::Value body, Waiting& waiting, Relay& relay, const config::Config& config);
  // For a request that has waited. Throws Error as above if others have used up the tokens meanwhile.
  void require_tokens(Relay& relay) const;
  // Replaces the estimate by the worker's counts, as far as it gave any. A request that no worker began costs nothing.
  // `is_abandoned`: the client left while a worker had the request.
  void charge_in_full(const Relay& relay, bool is_abandoned);

 private:
  void refuse_if_in_debt(Relay& relay, Seconds now) const;
  void release();

  Tenant::Pass& pass_;
  const TurnReport& report_;
  bool is_estimated_ = false;
  bool found_no_place_ = false;
  std::size_t new_tokens_ = 0;  // in its prompt, by the estimate
  std::size_t noted_ = 0;       // of that estimate, in the quota
  std::size_t aside_ = 0;       // for its reply
};

}  // namespace warmline::proxy
