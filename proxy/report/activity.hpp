#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

namespace warmline::proxy {

// What the process as a whole is doing.
struct Activity {
  std::atomic<std::size_t> open_turns = 0;
  std::atomic<std::uint64_t> begun_turns = 0;
  std::atomic<bool> draining = false;  // new requests are refused
};

}  // namespace warmline::proxy
