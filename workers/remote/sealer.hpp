// Encrypts and names what leaves the machine, under keys that come from the cluster's secret.
#pragma once

#include <array>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "transcript/keys/key.hpp"

namespace warmline::workers::remote {

// AES-256-GCM, under a key of its own for each thing that is sealed. That key is an HMAC of a random salt and of a
// *context*, so the thing opens only as what it was sealed as. Thread-safe.
class Sealer {
 public:
  static constexpr std::size_t overhead = 32;  // bytes

  explicit Sealer(std::string_view secret);

  // Appends to `sealed`.
  void seal(std::string_view context, std::string_view plain, std::string& sealed) const;
  // False unless it was sealed in this context, from as many bytes as `plain` has room for.
  [[nodiscard]] bool open(std::string_view context, std::string_view sealed, std::span<char> plain) const;
  [[nodiscard]] std::optional<std::string> open(std::string_view context, std::string_view sealed) const;

  // Tells nothing of the text to anyone without the secret.
  [[nodiscard]] Key name(std::string_view text) const;

 private:
  using Secret = std::array<unsigned char, 32>;

  Secret for_contents_;
  Secret for_names_;
};

}  // namespace warmline::workers::remote
