#pragma once

#include <bit>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

// The stored form of values: fields in order, little-endian, with a count before each list. A `fields` function lists
// a type's fields once, for both directions.
namespace warmline::router {

static_assert(std::endian::native == std::endian::little && sizeof(std::size_t) == 8);

// In a list of fields, it parts those of the first format from those added since. A value may end at any added field,
// which then keeps its default, and a reader passes over fields that it does not know.
inline constexpr struct AddedLater {
} added_later;

class Encoder {
 public:
  explicit Encoder(std::size_t expected_bytes = 0) { bytes_.reserve(expected_bytes); }
  // Goes on after these bytes.
  explicit Encoder(std::string start) : bytes_(std::move(start)) {}

  template <typename... Fields>
  Encoder& operator()(const Fields&... fields) {
    (put(fields), ...);
    return *this;
  }
  std::string take() { return std::move(bytes_); }

 private:
  static void put(AddedLater /*takes no room*/) {}
  template <typename T>
  void put(const T& value) {
    if constexpr (std::is_trivially_copyable_v<T> && !std::is_same_v<T, std::string_view>) {
      append(&value, sizeof value);
    } else {
      put(value.size());
      append(value.data(), value.size() * sizeof value[0]);
    }
  }
  void append(const void* bytes, std::size_t size) {
    if (size != 0) bytes_.append(static_cast<const char*>(bytes), size);
  }

  std::string bytes_;
};

class Decoder {
 public:
  explicit Decoder(std::string_view bytes) : rest_(bytes) {}

  // False once the bytes have run out.
  template <typename... Fields>
  bool operator()(Fields&... fields) {
    return (get(fields) && ...);
  }

 private:
  bool get(const AddedLater& /*marker*/) { return may_end_ = true; }
  // The view is of the decoder's own bytes.
  bool get(std::string_view& text) {
    std::size_t size = 0;
    if (!get(size) || size > rest_.size()) return false;
    text = rest_.substr(0, size);
    rest_.remove_prefix(size);
    return true;
  }
  template <typename T>
  bool get(T& value) {
    if (may_end_ && rest_.empty()) return true;
    if constexpr (std::is_trivially_copyable_v<T>) {
      return read(&value, sizeof value);
    } else {
      std::size_t count = 0;
      if (!get(count) || count > rest_.size() / sizeof value[0]) return false;
      value.resize(count);
      return read(value.data(), count * sizeof value[0]);
    }
  }
  bool read(void* bytes, std::size_t size) {
    if (size > rest_.size()) return false;
    if (size != 0) std::memcpy(bytes, rest_.data(), size);
    rest_.remove_prefix(size);
    return true;
  }

  std::string_view rest_;
  bool may_end_ = false;
};

}  // namespace warmline::router
