#include "transcript/keys/key.hpp"

#include <array>
#include <random>
#include <string>

#include <gtest/gtest.h>

#define XXH_STATIC_LINKING_ONLY
#include <xxhash.h>

namespace warmline {
namespace {

// A store may move to a machine with other vector units.
TEST(Hasher, GivesTheLibrarysHashAtEverySize) {
  const std::string_view seed = "secret";
  std::array<unsigned char, 192> secret{};
  XXH3_generateSecret(secret.data(), secret.size(), seed.data(), seed.size());
  const Hasher hasher(seed);
  std::mt19937 random(1);
  for (std::string text; text.size() <= 9000; text += static_cast<char>(random())) {
    const XXH128_hash_t hash = XXH3_128bits_withSecret(text.data(), text.size(), secret.data(), secret.size());
    ASSERT_EQ(hasher(text), (Key{hash.high64, hash.low64})) << text.size();
  }
}

}  // namespace
}  // namespace warmline
