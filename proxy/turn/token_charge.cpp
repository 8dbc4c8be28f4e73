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
  const std::size_t prompt = usage.prompt.value_or(0);
  std::size_t prefilled = usage.prompt ? report_.new_part_of(prompt) : new_tokens_;
  if (usage.prompt && usage.found()) prefilled = prompt - std::min(prompt, *usage.found());
  const bool has_begun = report_.first_token_s || is_abandoned;
  const router::Seconds now = http::Clock::now().time_since_epoch();
  pass_.charge(has_begun ? prefilled + usage.completion.value_or(relay.gaps().count) : 0, now);
}

}  // namespace warmline::proxy
