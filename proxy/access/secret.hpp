#pragma once

#include <array>
#include <string_view>

#include "base/http/message.hpp"

namespace warmline::proxy {

// A key or a token, kept as its digest. Digests have one length and are compared in constant time, so a comparison
// shows neither a secret's length nor where it differs.
class Secret {
 public:
  explicit Secret(std::string_view text);
  bool operator==(const Secret& other) const;

 private:
  std::array<unsigned char, 32> digest_{};
};

// From the Authorization field. Empty if there is none.
std::string_view bearer_token(const http::Head& head);

}  // namespace warmline::proxy
