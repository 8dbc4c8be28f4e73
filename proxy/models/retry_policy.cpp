#include "proxy/models/retry_policy.hpp"

#include <algorithm>

namespace warmline::proxy {
namespace {

constexpr Seconds first_ban = std::chrono::minutes(1);
constexpr unsigned max_ban_doublings = 6;
// A request may prefill for many minutes before it kills its worker.
constexpr Seconds death_memory = std::chrono::hours(1);
constexpr std::size_t max_remembered = 10'000;

}  // namespace

void RetryPolicy::note_request() {
  int credit = credit_.load(std::memory_order_relaxed);
  while (credit < max_credit && !credit_.compare_exchange_weak(credit, credit + 1)) {
  }
}

bool RetryPolicy::allows(const Error& error, std::size_t attempts, std::size_t max_retries) {
  if (!error.is_worth_retrying() || attempts > max_retries) return false;
  if (error.fault() == Fault::changed || error.fault() == Fault::unreachable) return true;
  for (int credit = credit_; credit >= requests_per_retry;) {
    if (credit_.compare_exchange_weak(credit, credit - requests_per_retry)) return true;
  }
  return false;
}

void RetryPolicy::note_death(Key request, Standing on_arrival, Seconds now) {
  const std::scoped_lock lock(mutex_);
  std::erase_if(suspects_, [&](const auto& entry) { return now - entry.second.banned_until > death_memory; });
  if (suspects_.size() >= max_remembered && !suspects_.contains(request))
    suspects_.erase(
        std::ranges::min_element(suspects_, {}, [](const auto& entry) { return entry.second.banned_until; }));
  Suspicion& suspicion = suspects_[request];
  if (now < suspicion.banned_until) return;  // an equal request has seen the same death
  suspicion.banned_until = now;
  if (on_arrival != Standing::clear)
    suspicion.banned_until += first_ban * (1U << std::min(suspicion.bans++, max_ban_doublings));
  last_suspicion_end_ = std::max(last_suspicion_end_.load(), suspicion.banned_until + death_memory);
}

void RetryPolicy::note_answer(Key request) {
  const std::scoped_lock lock(mutex_);
  suspects_.erase(request);
  if (suspects_.empty()) last_suspicion_end_ = Seconds();
}

Standing RetryPolicy::standing(Key request, Seconds now) {
  const std::scoped_lock lock(mutex_);
  const auto found = suspects_.find(request);
  if (found == suspects_.end() || now - found->second.banned_until > death_memory) return Standing::clear;
  return found->second.bans > 0 && now < found->second.banned_until ? Standing::banned : Standing::suspect;
}

}  // namespace warmline::proxy
