#include "proxy/turn/token_charge.hpp"

#include <algorithm>

#include "base/clock.hpp"
#include "base/scope_exit.hpp"

namespace warmline::proxy {
namespace {

// About what one reply samples while the bucket refills. Agents ask for far more than they use.
constexpr std::size_t most_aside_per_result = 4096;
constexpr std::size_t most_results = 1024;
constexpr auto token_poll = std::chrono::milliseconds(25);

std::size_t reply_tokens(json::Value body) {
  std::size_t each = 0;
  for (const char* name : {"max_tokens", "max_completion_tokens", "n_predict"}) {
    if (body[name]) each = std::max(each, body[name].count().value_or(most_aside_per_result));
  }
  std::size_t results = std::max(body["n"].count().value_or(1), body["n_cmpl"].count().value_or(1));
  results = std::min(results, most_results);
  if (const json::Value prompts = body["prompt"]; prompts.first() && !prompts.first().number())
    results *= prompts.size();
  return (each == 0 ? most_aside_per_result : std::min(each, most_aside_per_result)) * results;
}

}  // namespace

void TokenCharge::refuse_if_in_debt(Relay& relay, Seconds now) const {
  if (const std::optional<Tenant::Refusal> refusal = pass_.tenant().lacks_tokens(now)) {
    relay.ask_to_wait(refusal->retry_after());
    throw Error(refusal->error);
  }
}

void TokenCharge::charge_estimate(std::size_t prompt_tokens, Relay& relay) {
  is_estimated_ = true;
  const Seconds now = steady_now();
  refuse_if_in_debt(relay, now);
  new_tokens_ = report_.new_part_of(prompt_tokens);
  if (has_limit()) pass_.tenant().quota().note_estimate(static_cast<double>(noted_ = new_tokens_));
  pass_.charge(new_tokens_, now);
}

http::Task<> TokenCharge::set_aside_reply(json::Value body, Waiting& waiting, Relay& relay,
                                          const config::Config& config) {
  const Tenant& tenant = pass_.tenant();
  const std::size_t tokens = reply_tokens(body);
  Quota& quota = tenant.quota();
  found_no_place_ = !quota.token_waiters.enter(std::max<std::size_t>(config.limits.queue / 2, 1));
  if (found_no_place_) throw Error(429, "queue_full", "too many of this key's requests wait for tokens");
  const ScopeExit waits_no_more([&] { quota.token_waiters.leave(); });
  const Seconds deadline = steady_now() + config.timeouts.queue;
  while (!quota.set_aside(tokens, tenant.settings().tokens_per_minute, steady_now())) {
    if (steady_now() > deadline)
      throw Error(429, "token_limit_exceeded", "the replies under way may take all the tokens that this key has left");
    co_await waiting.pause(token_poll);
    require_tokens(relay);
  }
  aside_ += tokens;
}

void TokenCharge::require_tokens(Relay& relay) const {
  const Tenant& tenant = pass_.tenant();
  if (has_limit() && tenant.quota().is_overdrawn(tenant.settings().tokens_per_minute, steady_now()))
    refuse_if_in_debt(relay, steady_now());
}

void TokenCharge::release() {
  if (!has_limit()) return;
  pass_.tenant().quota().note_estimate(-static_cast<double>(std::exchange(noted_, 0)));
  pass_.tenant().quota().release(std::exchange(aside_, 0));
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
  const std::size_t sampled = usage.completion.value_or(relay.gaps().count) + relay.discarded_tokens();
  pass_.charge(has_begun ? prefilled + sampled : 0, steady_now());
  release();
}

}  // namespace warmline::proxy
