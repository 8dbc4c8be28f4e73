// Bounds what is written to the disk in a day.
#pragma once

#include <algorithm>
#include <cstdint>

#include "base/time.hpp"

namespace warmline::workers {

// It starts full, and refills evenly over a day.
struct WriteBudget {
  [[nodiscard]] std::uint64_t left(std::uint64_t daily_bytes, Seconds now) const {
    return static_cast<std::uint64_t>(std::max(static_cast<double>(daily_bytes) - spent_at(daily_bytes, now), 0.0));
  }
  void spend(std::uint64_t bytes, std::uint64_t daily_bytes, Seconds now) {
    *this = {spent_at(daily_bytes, now) + static_cast<double>(bytes), now};
  }
  [[nodiscard]] double spent_at(std::uint64_t daily_bytes, Seconds now) const {
    const double days = std::max(now - as_of, Seconds{}) / std::chrono::hours(24);
    return std::max(spent - (days * static_cast<double>(daily_bytes)), 0.0);
  }

  double spent = 0;  // bytes
  Seconds as_of{};
};

}  // namespace warmline::workers
