// A Bloom filter of keys. Once it is full, which takes some millions of them, it may contain any key.
#pragma once

#include <cstdint>
#include <vector>

#include "transcript/keys/key.hpp"

namespace warmline::router {

// A key is a hash already, and all of its bits lie in one word. Not thread-safe.
class KeyFilter {
 public:
  void add(Key key) { words_[key.low % words_.size()] |= bits_of(key); }
  [[nodiscard]] bool may_contain(Key key) const {
    return (words_[key.low % words_.size()] & bits_of(key)) == bits_of(key);
  }

 private:
  static std::uint64_t bits_of(Key key) {
    const auto bit = [&](unsigned shift) { return std::uint64_t{1} << ((key.high >> shift) % 64); };
    return bit(0) | bit(6) | bit(12);
  }

  std::vector<std::uint64_t> words_ = std::vector<std::uint64_t>(std::size_t{1} << 19U);  // 4 MiB
};

}  // namespace warmline::router
