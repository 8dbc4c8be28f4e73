#include "proxy/turn/token_charge.hpp"

#include <algorithm>

namespace warmline::proxy {

void TokenCharge::charge_estimate(std::size_t prompt_tokens, Relay& relay) {
  is_estimated_ = true;
  const router::Seconds now = http::Clock::now().time_since_epoch();
  if (const std::optional<Tenant::Refusal> refusal = pass_.tenant().lacks_tokens(now)) {
    relay.ask_to_wait(refusal->retry_after());
    throw Error(refusal->error);
  }
  new_tokens_ = report_.new_part_of(prompt_tokens);
  pass_.charge(new_tokens_, now);
}

void TokenCharge::charge_in_full(const Relay& relay, bool is_abandoned) {
  if (!is_estimated_) return;
  const Usage& usage = relay.reply().usage;
  std::size_t prefilled = new_tokens_;
  // A stream that is cut short has no usage, but its size may have been told before, and by a host its reuse too.
  if (const std::optional<std::size_t> prompt = relay.prompt_tokens()) {
    const std::size_t known = std::max(*prompt - report_.new_part_of(*prompt), report_.saved);
    prefilled = *prompt - std::min(*prompt, usage.found().value_or(known));
  }
  const bool has_begun = report_.first_token_s || is_abandoned;
  const router::Seconds now = http::Clock::now().time_since_epoch();
  pass_.charge(has_begun ? prefilled + usage.completion.value_or(relay.gaps().count) : 0, now);
}

}  // namespace warmline::proxy
