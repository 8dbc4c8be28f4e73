#pragma once

#include <cstddef>
#include <functional>

#include "tools/bench/client.hpp"

namespace warmline::bench {

struct Conduct {
  std::size_t concurrency = 1;                  // requests under way at once
  std::function<void()> midway;                 // optional; runs when every conversation has had half of its turns
  std::function<void(std::size_t)> progressed;  // is told how many turns are over, by one thread at a time
};

// Holds the conversations. Throws std::runtime_error if the first requests all fail.
Run play(const Workload& workload, const Target& target, const Conduct& conduct);

}  // namespace warmline::bench
