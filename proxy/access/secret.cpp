#include "proxy/access/secret.hpp"

#include <algorithm>
#include <stdexcept>

#include <openssl/crypto.h>
#include <openssl/evp.h>

#include "base/ascii.hpp"

namespace warmline::proxy {

Secret::Secret(std::string_view text) {
  if (EVP_Digest(text.data(), text.size(), digest_.data(), nullptr, EVP_sha256(), nullptr) != 1)
    throw std::runtime_error("SHA-256 failed");
}

bool Secret::operator==(const Secret& other) const {
  return CRYPTO_memcmp(digest_.data(), other.digest_.data(), digest_.size()) == 0;
}

std::string_view bearer_token(const http::Head& head) {
  constexpr std::string_view scheme = "bearer ";
  const std::string_view field = head.field("authorization");
  if (lowercase(field.substr(0, scheme.size())) != scheme) return {};
  return field.substr(std::min(field.size(), field.find_first_not_of(' ', scheme.size())));
}

}  // namespace warmline::proxy
