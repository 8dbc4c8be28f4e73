#include "router/workload.hpp"

#include <algorithm>

namespace warmline::router {

void Workload::book(std::uint64_t grant, const Estimate& estimate, Seconds now) {
  const bool alone = std::ranges::all_of(bookings_, &Booking::prefilled);
  busy_until_ = now + backlog(now) + estimate.work;
  bookings_.push_back({.grant = grant, .estimate = estimate, .granted = now, .ready = busy_until_, .alone = alone});
}

void Workload::prefilled(std::uint64_t grant, Seconds now) {
  const auto done = std::ranges::find(bookings_, grant, &Booking::grant);
  if (done == bookings_.end() || done->prefilled) return;
  done->prefilled = true;
  done->ready = now;
  busy_until_ = now;
  for (auto other = bookings_.begin(); other != bookings_.end(); ++other) {
    if (other->prefilled) continue;
    if (other > done) other->ready = busy_until_ + other->estimate.work;
    busy_until_ = std::max(busy_until_, other->ready);
  }
}

std::optional<Booking> Workload::close(std::uint64_t grant, Seconds now) {
  const auto found = std::ranges::find(bookings_, grant, &Booking::grant);
  if (found == bookings_.end()) return std::nullopt;
  const Booking booking = *found;
  // A reply that is not streamed shows no first token, and its end says nothing of when later work began.
  if (booking.ready > now) prefilled(grant, now);
  bookings_.erase(found);
  return booking;
}

const Booking* Workload::find(std::uint64_t grant) const {
  const auto found = std::ranges::find(bookings_, grant, &Booking::grant);
  return found == bookings_.end() ? nullptr : &*found;
}

}  // namespace warmline::router
