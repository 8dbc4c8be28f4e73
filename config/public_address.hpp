#pragma once

namespace warmline::config {

// Whether an IP address is one of the internet's: not this machine's loopback, a private network's, link-local or
// reserved, and no IPv6 form of such an IPv4 address. False for any other text.
[[nodiscard]] bool is_public_address(const char* text);

}  // namespace warmline::config
