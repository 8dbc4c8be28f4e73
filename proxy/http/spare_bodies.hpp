#pragma once

#include <cstddef>
#include <string>
#include <utility>
#include <vector>

#include "transcript/json/outline.hpp"

namespace warmline::http {

// Buffers of finished requests, for this thread's next ones. A string cannot grow without being filled with zeros,
// which for a large body costs about as much as hashing it.
class SpareBodies {
 public:
  static SpareBodies& of_thread() {
    thread_local SpareBodies spares;
    return spares;
  }

  // A string of at most `size` bytes of any content.
  std::string take(std::size_t size) {
    if (size < least_bytes) return {};
    wanted_ = true;
    if (spares_.empty()) return {};
    std::string spare = std::move(spares_.back());
    spares_.pop_back();
    // A buffer that is too small would be copied, and a buffer that is too large would escape the budget.
    if (spare.capacity() < size + json::padding || spare.capacity() > 2 * size) return {};
    if (spare.size() > size) spare.resize(size);
    return spare;
  }

  // Leaves `body` without any memory.
  void give(std::string& body) {
    if (wanted_ && spares_.size() < most && body.size() >= least_bytes && body.capacity() <= most_bytes) {
      spares_.emplace_back().swap(body);
    } else {
      std::string().swap(body);
    }
  }

 private:
  static constexpr std::size_t least_bytes = 64 << 10;
  static constexpr std::size_t most_bytes = 1 << 20;
  static constexpr std::size_t most = 8;

  std::vector<std::string> spares_;
  bool wanted_ = false;  // this thread takes buffers, which only I/O threads do
};

}  // namespace warmline::http
