#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>

#include "base/time.hpp"
#include "base/waits.hpp"

namespace warmline::proxy {

// Counts the holders of a limited number of places. Thread-safe, without a lock.
class Places {
 public:
  // With a `limit` of 0 there is always a place.
  [[nodiscard]] bool enter(std::size_t limit) {
    std::size_t taken = taken_;
    do {
      if (limit != 0 && taken >= limit) return false;
    } while (!taken_.compare_exchange_weak(taken, taken + 1));
    return true;
  }

  void leave() { --taken_; }

 private:
  std::atomic<std::size_t> taken_ = 0;
};

// What one tenant has used of its limits, each of which is off at 0. Thread-safe.
class Quota {
 public:
  Places open;            // requests under way
  Places token_waiters;   // of those, the ones that wait for tokens
  Semaphore fetches{16};  // of linked media

  // A token bucket, kept as the time at which it is full again. Returns the wait for a token, or zero if it took one.
  [[nodiscard]] Seconds take(std::size_t per_minute, std::size_t burst, Seconds now) {
    if (per_minute == 0) return {};
    const Seconds interval(60 / static_cast<double>(per_minute));
    const Seconds allowance = interval * static_cast<double>((burst == 0 ? per_minute : burst) - 1);
    Seconds full = full_;
    do {
      if (const Seconds wait = full - now - allowance; wait > rounding) return wait;
    } while (!full_.compare_exchange_weak(full, std::max(full, now) + interval));
    return {};
  }

  // Tokens have such a bucket too. A request's cost is known only at its end, so the bucket can go into debt.
  [[nodiscard]] Seconds wait_for_tokens(Seconds now) const {
    return std::max(tokens_full_.load() - now - Seconds(60), Seconds::zero());
  }
  // A negative count gives tokens back.
  void spend(double tokens, std::size_t per_minute, Seconds now) {
    const Seconds time(60 * tokens / static_cast<double>(per_minute));
    for (Seconds full = tokens_full_; !tokens_full_.compare_exchange_weak(full, std::max(full, now) + time);) {
    }
  }

  // Sets tokens aside for a reply, if some are left after the replies under way. With none under way, it always does.
  [[nodiscard]] bool set_aside(std::size_t tokens, std::size_t per_minute, Seconds now) {
    const double left = tokens_left(per_minute, now);
    std::size_t aside = aside_;
    do {
      if (aside != 0 && static_cast<double>(aside) >= left) return false;
    } while (!aside_.compare_exchange_weak(aside, aside + tokens));
    return true;
  }
  void release(std::size_t tokens) { aside_ -= tokens; }

  // Counts what was spent on requests that have not ended. A negative count takes that back.
  void note_estimate(double tokens) { estimated_ += tokens; }
  // The requests that have ended have used up the bucket by themselves.
  [[nodiscard]] bool is_overdrawn(std::size_t per_minute, Seconds now) const {
    return tokens_left(per_minute, now) + estimated_ < 0;
  }

 private:
  [[nodiscard]] double tokens_left(std::size_t per_minute, Seconds now) const {
    const double missing_s = std::max((tokens_full_.load() - now).count(), 0.0);
    return static_cast<double>(per_minute) * (1 - (missing_s / 60));
  }

  static constexpr Seconds rounding{1e-6};

  std::atomic<Seconds> full_{};
  std::atomic<Seconds> tokens_full_{};
  std::atomic<std::size_t> aside_ = 0;
  std::atomic<double> estimated_ = 0;
};

}  // namespace warmline::proxy
