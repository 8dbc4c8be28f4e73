#include "router/workload.hpp"

#include <algorithm>

namespace warmline::router {

// An unstreamed reply does not show when its prefill ended, and so when later work began.
void Workload::book(std::uint64_t grant, const Estimate& estimate, Seconds now, const Visit& visit) {
  const auto shows_its_end = [](const Booking& other) { return other.prefilled || other.visit.streams; };
  const bool timed = std::ranges::all_of(bookings_, shows_its_end);
  busy_until_ = now + backlog(now) + estimate.work;
  booked_ += estimate.work;
  bookings_.push_back({grant, estimate, visit, now, now, busy_until_, timed, false, booked_});
}

void Workload::prefilled(std::uint64_t grant, Seconds now) {
  const auto done = std::ranges::find(bookings_, grant, &Booking::grant);
  if (done == bookings_.end() || done->prefilled) return;
  done->prefilled = true;
  done->ready = now;
  done->worked = worked(now);
  ++answering_;
  busy_until_ = now;
  for (auto other = bookings_.begin(); other != bookings_.end(); ++other) {
    if (other->prefilled) continue;
    if (other > done) {
      other->started = now;
      other->ready = busy_until_ + other->estimate.work;
    } else if (other->visit.streams) {
      other->timed = done->timed = false;  // the engine did not take them in order
    }
    busy_until_ = std::max(busy_until_, other->ready);
  }
  booked_ = done->worked + backlog(now);
}

std::optional<Booking> Workload::close(std::uint64_t grant, Seconds now) {
  const auto found = std::ranges::find(bookings_, grant, &Booking::grant);
  if (found == bookings_.end()) return std::nullopt;
  const Booking booking = *found;
  if (booking.ready > now) prefilled(grant, now);
  for (auto later = found; later != bookings_.end() && !booking.prefilled; ++later)
    later->timed = later->timed && later->prefilled;
  if (found->prefilled) --answering_;
  bookings_.erase(found);
  return booking;
}

Booking* Workload::find(std::uint64_t grant) {
  const auto found = std::ranges::find(bookings_, grant, &Booking::grant);
  return found == bookings_.end() ? nullptr : &*found;
}

bool Workload::untime_overdue(Seconds now) {
  constexpr Seconds jitter{0.25};
  bool any = false;
  for (Booking& booking : bookings_) {
    if (booking.prefilled || !booking.visit.streams || now < booking.ready + booking.estimate.work + jitter) continue;
    booking.timed = false;
    any = true;
  }
  return any;
}

bool Workload::has_longer(Seconds work, Seconds now) const {
  return std::ranges::any_of(bookings_, [&](const Booking& booking) {
    return !booking.prefilled && booking.ready > now && booking.estimate.work > work;
  });
}

std::size_t Workload::own_tokens() const {
  std::size_t tokens = 0;
  for (const Booking& booking : bookings_) tokens += booking.visit.tokens;
  return tokens;
}

Seconds Workload::pending_since(Seconds now) const {
  const auto pending = std::ranges::find(bookings_, false, &Booking::prefilled);
  return pending == bookings_.end() ? now : pending->granted;
}

}  // namespace warmline::router
