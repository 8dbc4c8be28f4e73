#pragma once

#include <chrono>

namespace warmline {

// Spans, and points in time since the Unix epoch. Decisions are handed the time and never read a clock.
using Seconds = std::chrono::duration<double>;

}  // namespace warmline
