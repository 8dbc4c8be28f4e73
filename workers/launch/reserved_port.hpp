#pragma once

#include <cstdint>

#include "base/descriptor.hpp"

namespace warmline::workers {

// A free loopback port for a child to listen on. On Linux, the kernel hands it to nobody else while this lives.
class ReservedPort {
 public:
  ReservedPort();  // throws std::system_error
  [[nodiscard]] std::uint16_t number() const { return number_; }

 private:
  Descriptor holder_;
  std::uint16_t number_ = 0;
};

}  // namespace warmline::workers
