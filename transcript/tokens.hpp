#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <span>
#include <vector>

namespace warmline {

using Token = std::int32_t;
using Tokens = std::vector<Token>;
using TokenSpan = std::span<const Token>;
using SharedTokens = std::shared_ptr<const Tokens>;

// Guesses, for what no engine has counted.
inline constexpr std::size_t bytes_per_token = 4;
inline constexpr std::size_t image_tokens = 1024;

// How many leading elements two contiguous sequences share.
template <typename Sequence>
std::size_t common_prefix(const Sequence& a, const Sequence& b) {
  constexpr std::size_t block = 256;
  const std::size_t limit = std::min(a.size(), b.size());
  std::size_t at = 0;
  while (at + block <= limit && std::memcmp(&a[at], &b[at], block * sizeof(a[0])) == 0) at += block;
  while (at < limit && a[at] == b[at]) ++at;
  return at;
}

}  // namespace warmline
