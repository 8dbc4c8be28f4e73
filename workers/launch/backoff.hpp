#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>

namespace warmline::workers {

// The wait before a restart, after this many failures in a row: 100 ms, doubling up to 30 s.
[[nodiscard]] constexpr std::chrono::milliseconds restart_delay(std::size_t failures) {
  const auto doublings = std::clamp<std::size_t>(failures, 1, 16) - 1;
  return std::min(std::chrono::milliseconds(100 << doublings), std::chrono::milliseconds(30'000));
}

}  // namespace warmline::workers
