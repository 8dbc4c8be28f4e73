#pragma once

#include <span>
#include <string>
#include <string_view>

#include "base/http/message.hpp"
#include "config/config.hpp"

// A site can point its own name at this machine. Its pages are then of the same origin as a listener here, and only the
// Host field tells. So a listener that asks for no key answers only to names that no such site can have.
namespace warmline::proxy {

// Loopback is always among those names.
struct KnownHosts {
  std::span<const std::string> listed;  // as in allowed_hosts
  bool has_local_network = false;       // any address, and the names that public DNS does not serve
  std::string_view machine;             // in lower case

  [[nodiscard]] bool has(std::string_view host_field) const;
  // Throws Error (403).
  void require(const http::Head& head) const;
};

// For a request to the inference API that needs no key. Throws Error (403).
void check_api_host(const config::Config& config, const http::Head& head);

}  // namespace warmline::proxy
