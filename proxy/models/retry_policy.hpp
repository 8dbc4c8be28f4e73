#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <unordered_map>

#include "base/error.hpp"
#include "base/time.hpp"
#include "transcript/keys/key.hpp"

namespace warmline::proxy {

// What is known of whether a request kills workers.
enum class Standing : std::uint8_t {
  clear,
  suspect,  // a worker has died under it, perhaps by chance. It is tried on one worker
  banned,
};

// Keeps retries from making an outage worse. Thread-safe, and without a lock while no request is suspect.
class RetryPolicy {
 public:
  static constexpr int max_saved_retries = 20;
  static constexpr int requests_per_retry = 5;

  void note_request();
  // A retry of a request that a worker had begun spends the budget.
  [[nodiscard]] bool allows(const Error& error, std::size_t attempts, std::size_t max_retries);

  // A worker died with this request in hand. If it was suspect when it came, it is banned for a minute, and each
  // further time for twice as long.
  void note_death(Key request, Standing on_arrival, Seconds now);
  void note_answer(Key request);
  [[nodiscard]] bool suspects_any(Seconds now) const { return now < last_suspicion_end_.load(); }
  [[nodiscard]] Standing standing(Key request, Seconds now);

 private:
  struct Suspicion {
    unsigned bans = 0;
    Seconds banned_until{};  // or the time of the death, before the first ban
  };

  static constexpr int max_credit = max_saved_retries * requests_per_retry;

  std::atomic<int> credit_ = max_credit;  // in requests
  std::atomic<Seconds> last_suspicion_end_{};
  std::mutex mutex_;
  std::unordered_map<Key, Suspicion, KeyHash> suspects_;
};

}  // namespace warmline::proxy
