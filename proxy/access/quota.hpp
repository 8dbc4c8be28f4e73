#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>

#include "router/time.hpp"

namespace warmline::proxy {

// What one tenant has used of its limits, each of which is off at 0. Thread-safe, without a lock.
class Quota {
 public:
  [[nodiscard]] bool enter(std::size_t max_concurrent) {
    std::size_t open = open_;
    do {
      if (max_concurrent != 0 && open >= max_concurrent) return false;
    } while (!open_.compare_exchange_weak(open, open + 1));
    return true;
  }
  void leave() { --open_; }

  // A token bucket, kept as the time at which it is full again. Returns the wait for a token, or zero if it took one.
  [[nodiscard]] router::Seconds take(std::size_t per_minute, std::size_t burst, router::Seconds now) {
    if (per_minute == 0) return {};
    const router::Seconds interval(60 / static_cast<double>(per_minute));
    const router::Seconds allowance = interval * static_cast<double>((burst == 0 ? per_minute : burst) - 1);
    router::Seconds full = full_;
    do {
      if (const router::Seconds wait = full - now - allowance; wait > rounding) return wait;
    } while (!full_.compare_exchange_weak(full, std::max(full, now) + interval));
    return {};
  }

  // Tokens have such a bucket too. A request's cost is known only at its end, so the bucket can go into debt.
  [[nodiscard]] router::Seconds wait_for_tokens(router::Seconds now) const {
    return std::max(tokens_full_.load() - now - router::Seconds(60), router::Seconds::zero());
  }
  // A negative count gives tokens back.
  void spend(double tokens, std::size_t per_minute, router::Seconds now) {
    const router::Seconds time(60 * tokens / static_cast<double>(per_minute));
    for (router::Seconds full = tokens_full_; !tokens_full_.compare_exchange_weak(full, std::max(full, now) + time);) {
    }
  }

 private:
  static constexpr router::Seconds rounding{1e-6};

  std::atomic<std::size_t> open_ = 0;
  std::atomic<router::Seconds> full_{};
  std::atomic<router::Seconds> tokens_full_{};
};

}  // namespace warmline::proxy
