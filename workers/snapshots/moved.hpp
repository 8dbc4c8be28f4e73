#pragma once

#include <cstdint>

namespace warmline::workers {

// An engine's save or restore.
struct Moved {
  std::uint64_t bytes = 0;
  double waited_s = 0;  // before the engine began, as for another slot's batch; 0 if it does not tell
};

}  // namespace warmline::workers
