#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "base/time.hpp"
#include "router/caches/offload.hpp"

namespace warmline::router {

// What the router expects of one grant.
struct Estimate {
  Seconds work{};          // saving, restoring and prefilling
  std::size_t length = 0;  // of the prompt
  std::size_t resume = 0;  // the reuse, if the hit is real
  std::size_t age = 0;     // of that prefix in the cache model
  std::size_t shared = 0;  // leading tokens that other conversations have too
  Fetch fetch;             // its likely tokens are part of `resume`
};

// What is kept of a request, in order to learn from its end.
struct Visit {
  std::uint64_t conversation = 0;
  std::size_t guessed_tokens = 0;  // the prompt's, as they were estimated from its bytes
  std::size_t tokens = 0;          // that it holds in the cache, beyond the shared ones
  std::size_t left_tokens = 0;     // that its conversation had left there
  std::size_t depth = 0;           // of those, in the cache
  std::optional<Seconds> pause;    // since that turn
  std::size_t batch = 0;           // the requests that were running at its first token
  bool streams = false;
};

struct Booking {
  std::uint64_t grant = 0;
  Estimate estimate;
  Visit visit;
  Seconds granted{};
  Seconds started{};   // when the work before it was done
  Seconds ready{};     // when its first token is due, or came
  bool timed = false;  // the time between the two is all its own
  bool prefilled = false;
  Seconds worked{};  // by its worker, in all, when its first token is due or came
};

// The work that one worker was given. An engine is taken to do it in order, one piece at a time.
class Workload {
 public:
  void book(std::uint64_t grant, const Estimate& estimate, Seconds now, const Visit& visit = {});
  // The work is done, so what was booked after it moves by as much as the estimate was wrong.
  void prefilled(std::uint64_t grant, Seconds now);
  std::optional<Booking> close(std::uint64_t grant, Seconds now);

  [[nodiscard]] Booking* find(std::uint64_t grant);
  // Whether a stream's first token is long overdue. Such a one waits for something else than prefill.
  bool untime_overdue(Seconds now);

  [[nodiscard]] std::size_t answering() const { return answering_; }
  [[nodiscard]] std::size_t own_tokens() const;
  // When the oldest request was sent whose first token has not come.
  [[nodiscard]] Seconds pending_since(Seconds now) const;
  [[nodiscard]] Seconds busy_until() const { return busy_until_; }
  [[nodiscard]] Seconds backlog(Seconds now) const { return busy_until_ > now ? busy_until_ - now : Seconds{}; }
  // For how long in all the worker has been busy with booked work.
  [[nodiscard]] Seconds worked(Seconds now) const { return booked_ - backlog(now); }
  // Whether a single piece of work that takes longer than this is still to end.
  [[nodiscard]] bool has_longer(Seconds work, Seconds now) const;
  [[nodiscard]] std::size_t size() const { return bookings_.size(); }

 private:
  Seconds busy_until_{};
  Seconds booked_{};  // the work that is done and the backlog
  std::size_t answering_ = 0;
  std::vector<Booking> bookings_;
};

}  // namespace warmline::router
