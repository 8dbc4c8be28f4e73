#include "workers/launch/gguf.hpp"

#include <algorithm>
#include <array>
#include <stdexcept>

namespace warmline::workers {
namespace {

// By type number. Strings and arrays have none.
constexpr std::array<std::size_t, 13> value_sizes{1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8};
constexpr std::uint64_t float_type = 6;
constexpr std::uint64_t string_type = 8;
constexpr std::uint64_t array_type = 9;
constexpr std::uint64_t double_type = 12;

constexpr std::uint64_t longest_kept = 1024;
constexpr std::uint64_t most_keys = 1U << 16U;
constexpr std::uint64_t most_items = 1U << 24U;
constexpr std::uint64_t most_dimensions = 8;
constexpr std::uint64_t largest_header = std::uint64_t{1} << 30U;
constexpr std::size_t most_outer_dimensions = 256;
constexpr std::uint64_t largest_tensor = std::uint64_t{1} << 48U;  // so that no sum or product overflows

// Of 256 weights, by ggml's type number: floats, and the Q and K quantizations. 0 for the rest.
std::uint64_t bytes_of_256_weights(std::uint64_t type) {
  constexpr std::array<std::uint64_t, 15> sizes{1024, 512, 144, 160, 0, 0, 176, 192, 272, 0, 84, 110, 144, 176, 210};
  constexpr std::uint64_t bfloat_type = 30;
  if (type == bfloat_type) return 512;
  return type < sizes.size() ? sizes.at(type) : 0;
}

class GgufReader {
 public:
  explicit GgufReader(std::istream& in) : in_(in) {}

  GgufHeader run() {
    require(bytes(4) == "GGUF");
    if (const std::uint64_t version = integer(4); version != 2 && version != 3)
      throw std::runtime_error("its GGUF version is neither 2 nor 3");
    const std::uint64_t tensors = count(8, most_items);
    for (std::uint64_t keys = count(8, most_keys); keys > 0; --keys) read_value(string());
    for (std::uint64_t i = 0; i < tensors; ++i) read_tensor(string());
    header_.least_bytes += read_;
    return std::move(header_);
  }

 private:
  static void require(bool holds) {
    if (!holds) throw std::runtime_error("its GGUF header is cut off or damaged");
  }

  void advance(std::uint64_t size) {
    require(size <= largest_header - read_);
    read_ += size;
  }

  void skip(std::uint64_t size) {
    advance(size);
    const auto wanted = static_cast<std::streamsize>(size);
    require(in_.ignore(wanted).gcount() == wanted);
  }

  std::string bytes(std::uint64_t size) {
    advance(size);
    std::string text(size, '\0');
    require(static_cast<bool>(in_.read(text.data(), static_cast<std::streamsize>(size))));
    return text;
  }

  std::uint64_t integer(std::size_t size) {
    const std::string raw = bytes(size);
    std::uint64_t value = 0;
    for (std::size_t i = size; i-- > 0;) value = (value << 8U) | static_cast<unsigned char>(raw[i]);
    return value;
  }

  std::uint64_t count(std::size_t size, std::uint64_t most) {
    const std::uint64_t value = integer(size);
    require(value <= most);
    return value;
  }

  std::string string() {
    const std::uint64_t size = integer(8);
    if (size <= longest_kept) return bytes(size);
    skip(size);
    return {};
  }

  void read_value(const std::string& key) {
    std::uint64_t type = count(4, value_sizes.size() - 1);
    if (type == string_type) return static_cast<void>(header_.texts[key] = string());
    std::uint64_t items = 1;
    if (type == array_type) {
      type = count(4, value_sizes.size() - 1);
      items = count(8, most_items);
      require(type != array_type);
    }
    if (type == string_type) {
      for (; items > 0; --items) skip(integer(8));
    } else if (type == float_type || type == double_type || items > longest_kept) {
      skip(items * value_sizes.at(type));
    } else {
      std::vector<std::uint64_t>& values = header_.numbers[key] = {};
      for (; items > 0; --items) values.push_back(integer(value_sizes.at(type)));
    }
  }

  void read_tensor(const std::string& name) {
    header_.has_classifier = header_.has_classifier || name == "cls.weight" || name == "cls.output.weight";
    header_.has_long_rope = header_.has_long_rope || name.ends_with("rope_factors_long.weight");
    header_.has_mtp_head = header_.has_mtp_head || name.find("nextn.") != std::string::npos;
    header_.has_first_block = header_.has_first_block || name.starts_with("blk.0.");
    const bool is_outer = !name.starts_with("blk.") && !name.starts_with("v.blk.") && !name.starts_with("a.blk.");
    std::uint64_t weights = 1;
    for (std::uint64_t left = count(4, most_dimensions); left > 0; --left) {
      const std::uint64_t size = integer(8);
      if (is_outer && header_.outer_dimensions.size() < most_outer_dimensions) header_.outer_dimensions.insert(size);
      weights = size > 0 && weights > largest_tensor / size ? largest_tensor : weights * size;
    }
    const std::uint64_t size = weights * bytes_of_256_weights(integer(4)) / 256;
    header_.least_bytes = std::max(header_.least_bytes, std::min(integer(8), largest_tensor) + size);
  }

  std::istream& in_;
  std::uint64_t read_ = 0;
  GgufHeader header_;
};

}  // namespace

std::string GgufHeader::text(const std::string& key) const {
  const auto found = texts.find(key);
  return found == texts.end() ? "" : found->second;
}

std::vector<std::uint64_t> GgufHeader::own(const std::string& key) const {
  const auto found = numbers.find(text("general.architecture") + "." + key);
  return found == numbers.end() ? std::vector<std::uint64_t>() : found->second;
}

std::uint64_t GgufHeader::own_number(const std::string& key) const {
  const std::vector<std::uint64_t> values = own(key);
  return values.empty() ? 0 : values.front();
}

GgufHeader read_gguf(std::istream& in) { return GgufReader(in).run(); }

}  // namespace warmline::workers
