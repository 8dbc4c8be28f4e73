#pragma once

#include <array>
#include <compare>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace warmline {

// A 128-bit hash. All zeros stands for none.
struct Key {
  std::uint64_t high = 0;
  std::uint64_t low = 0;

  explicit operator bool() const { return (high | low) != 0; }
  auto operator<=>(const Key&) const = default;
  // Adding keys hashes a set: the order of its members does not show.
  Key& operator+=(Key other) {
    high += other.high;
    low += other.low;
    return *this;
  }
  [[nodiscard]] std::string hex() const;
  static std::optional<Key> from_hex(std::string_view hex);
};

struct KeyHash {
  std::size_t operator()(Key key) const noexcept { return key.low; }
};

// XXH3 under one deployment's secret. Thread-safe.
class Hasher {
 public:
  explicit Hasher(std::string_view secret);
  Key operator()(std::string_view bytes) const;

 private:
  std::array<unsigned char, 192> secret_{};
};

// Hashes a sequence of fields. Their boundaries count: ("ab", "c") and ("a", "bc") differ.
class Digest {
 public:
  explicit Digest(const Hasher& hasher) : hasher_(&hasher) {}

  Digest& add(std::string_view text);
  Digest& add(Key key);
  Digest& add(std::uint64_t number);
  [[nodiscard]] Key key() const { return (*hasher_)({buffer_.data(), size_}); }

 private:
  void append(unsigned char tag, const void* bytes, std::size_t size);

  const Hasher* hasher_;
  std::array<char, 128> buffer_;  // NOLINT(*-member-init): only what was written is read
  std::size_t size_ = 0;
};

// The same as a Digest of the two.
Key chain(const Hasher& hasher, Key parent, Key digest);

}  // namespace warmline
