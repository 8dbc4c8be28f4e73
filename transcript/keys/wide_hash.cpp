// This file is compiled for AVX2, so it must not use an inline function that another file could link to.
#include "transcript/keys/wide_hash.hpp"

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace warmline {

WideHash wide_hash(const void* bytes, std::size_t size, const void* secret, std::size_t secret_size) {
  const XXH128_hash_t hash = XXH3_128bits_withSecret(bytes, size, secret, secret_size);
  return {hash.high64, hash.low64};
}

}  // namespace warmline
