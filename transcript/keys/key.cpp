#include "transcript/keys/key.hpp"

#include <charconv>
#include <cstring>

#include <fmt/format.h>

#define XXH_STATIC_LINKING_ONLY
#include <xxhash.h>

#include "transcript/keys/wide_hash.hpp"

namespace warmline {
namespace {

// Each field starts with a tag: the length of a short text, or one of these.
constexpr std::size_t short_text = 64;
enum Tag : unsigned char { long_text = 0x80, key_field, number_field, folded };

}  // namespace

std::string Key::hex() const { return fmt::format("{:016x}{:016x}", high, low); }

std::optional<Key> Key::from_hex(std::string_view hex) {
  Key key;
  const auto read = [](std::string_view digits, std::uint64_t& half) {
    return std::from_chars(digits.begin(), digits.end(), half, 16).ptr == digits.end();
  };
  if (hex.size() != 32 || !read(hex.substr(0, 16), key.high) || !read(hex.substr(16), key.low)) return std::nullopt;
  return key;
}

Hasher::Hasher(std::string_view secret) {
  XXH3_generateSecret(secret_.data(), secret_.size(), secret.data(), secret.size());
}

Key Hasher::operator()(std::string_view bytes) const {
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx2")) {
    const WideHash hash = wide_hash(bytes.data(), bytes.size(), secret_.data(), secret_.size());
    return {hash.high, hash.low};
  }
#endif
  const XXH128_hash_t hash = XXH3_128bits_withSecret(bytes.data(), bytes.size(), secret_.data(), secret_.size());
  return {hash.high64, hash.low64};
}

inline void Digest::append(unsigned char tag, const void* bytes, std::size_t size) {
  if (size_ + 1 + size > buffer_.size()) {
    const Key so_far = key();
    buffer_[0] = static_cast<char>(folded);
    std::memcpy(&buffer_[1], &so_far, sizeof so_far);
    size_ = 1 + sizeof so_far;
  }
  buffer_[size_++] = static_cast<char>(tag);
  if (size != 0) std::memcpy(&buffer_[size_], bytes, size);
  size_ += size;
}

Digest& Digest::add(std::string_view text) {
  if (text.size() <= short_text) {
    append(static_cast<unsigned char>(text.size()), text.data(), text.size());
  } else {
    const Key hash = (*hasher_)(text);
    append(long_text, &hash, sizeof hash);
  }
  return *this;
}

Digest& Digest::add(Key key) {
  append(key_field, &key, sizeof key);
  return *this;
}

Digest& Digest::add(std::uint64_t number) {
  append(number_field, &number, sizeof number);
  return *this;
}

Key chain(const Hasher& hasher, Key parent, Key digest) { return Digest(hasher).add(parent).add(digest).key(); }

}  // namespace warmline
