#pragma once

#include <array>
#include <set>
#include <string>
#include <string_view>

#include "config/config.hpp"

namespace warmline::config {

// A key or a token, kept as its SHA-256. Digests have one length and are compared in constant time, so a comparison
// shows neither a secret's length nor where it differs.
class Secret {
 public:
  explicit Secret(std::string_view text);
  // From the key itself, or from its digest as "sha256:HEX". Throws ConfigError for a malformed digest.
  static Secret of_setting(std::string_view written);
  static bool is_digest(std::string_view written) { return written.starts_with(digest_prefix); }

  bool operator==(const Secret& other) const;
  [[nodiscard]] std::string bytes() const { return {digest_.begin(), digest_.end()}; }

 private:
  static constexpr std::string_view digest_prefix = "sha256:";

  std::array<unsigned char, 32> digest_{};
};

// `admins`, and the holder of `admin_token` under the name "admin_token".
[[nodiscard]] std::vector<Admin> admins_of(const Config& config);

// The config's API keys, tokens and passwords, and the environment's keys for S3 if it uses that.
[[nodiscard]] std::set<std::string> secrets_of(const Config& config);

// Whether a variable, as "NAME=value", holds one of the secrets or a telling part of one, or is a variable from which
// warmline's own commands take a key.
[[nodiscard]] bool reveals_secret(std::string_view variable, const std::set<std::string>& secrets);

}  // namespace warmline::config
