#pragma once

#include <cstddef>
#include <cstdint>

namespace warmline {

struct WideHash {
  std::uint64_t high;
  std::uint64_t low;
};

// XXH3-128, which on x86-64 needs AVX2. xxHash's own dispatcher would prefer AVX-512, at which Skylake servers lower
// their clock for all other work too.
WideHash wide_hash(const void* bytes, std::size_t size, const void* secret, std::size_t secret_size);

}  // namespace warmline
