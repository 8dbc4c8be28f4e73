#include "base/random_hex.hpp"

#include <array>
#include <stdexcept>
#include <string_view>
#include <utility>

#include <openssl/rand.h>

namespace warmline {

// Every request draws an id, and a call to OpenSSL costs about the same for 12 bytes as for 1,024.
std::string random_hex(std::size_t bytes) {
  constexpr std::string_view digits = "0123456789abcdef";
  thread_local std::array<unsigned char, 1024> drawn{};
  thread_local std::size_t left = 0;
  std::string hex(2 * bytes, '\0');
  for (std::size_t at = 0; at < hex.size(); at += 2) {
    if (left == 0) {
      if (RAND_bytes(drawn.data(), drawn.size()) != 1) throw std::runtime_error("no source of randomness");
      left = drawn.size();
    }
    const unsigned byte = std::exchange(drawn[--left], 0);
    hex[at] = digits[byte >> 4U];
    hex[at + 1] = digits[byte & 15U];
  }
  return hex;
}

}  // namespace warmline
