#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "router/time.hpp"

namespace warmline::router {

// What the router expects of one grant.
struct Estimate {
  Seconds work{};          // saving, restoring and prefilling
  std::size_t length = 0;  // of the prompt
  std::size_t resume = 0;  // the reuse, if the hit is real
  std::size_t age = 0;     // of that prefix in the cache model
};

struct Booking {
  std::uint64_t grant = 0;
  Estimate estimate;
  Seconds granted{};
  Seconds ready{};     // when its first token is due, or came
  bool alone = false;  // no other work was booked before it
  bool prefilled = false;
};

// The work that one worker was given. An engine is taken to do it in order, one piece at a time.
class Workload {
 public:
  void book(std::uint64_t grant, const Estimate& estimate, Seconds now);
  // The work is done, so what was booked after it moves by as much as the estimate was wrong.
  void prefilled(std::uint64_t grant, Seconds now);
  std::optional<Booking> close(std::uint64_t grant, Seconds now);

  [[nodiscard]] const Booking* find(std::uint64_t grant) const;
  [[nodiscard]] Seconds busy_until() const { return busy_until_; }
  [[nodiscard]] Seconds backlog(Seconds now) const { return busy_until_ > now ? busy_until_ - now : Seconds{}; }
  [[nodiscard]] std::size_t size() const { return bookings_.size(); }

 private:
  Seconds busy_until_{};
  std::vector<Booking> bookings_;
};

}  // namespace warmline::router
