#pragma once

#include <chrono>

#include "base/time.hpp"

namespace warmline {

inline Seconds unix_now() { return std::chrono::system_clock::now().time_since_epoch(); }
inline Seconds steady_now() { return std::chrono::steady_clock::now().time_since_epoch(); }

class Stopwatch {
 public:
  [[nodiscard]] double seconds() const { return Seconds(std::chrono::steady_clock::now() - start_).count(); }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

}  // namespace warmline
