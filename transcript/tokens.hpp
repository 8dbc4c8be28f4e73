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

// Negative tokens stand for what no list of tokens can prefill: an image, or this one for what is not known.
inline constexpr Token unknown_token = -1;

// How many tokens come before the first negative token.
inline std::size_t text_prefix(TokenSpan tokens) {
  return static_cast<std::size_t>(std::ranges::find_if(tokens, [](Token id) { return id < 0; }) - tokens.begin());
}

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
