#include "proxy/access/known_hosts.hpp"

#include <algorithm>
#include <array>

#include <arpa/inet.h>
#include <fmt/format.h>
#include <unistd.h>

#include "base/ascii.hpp"
#include "base/error.hpp"
#include "config/load.hpp"

namespace warmline::proxy {
namespace {

constexpr std::array<std::string_view, 4> local_domains{".local", ".internal", ".localhost", ".svc"};

// An IPv6 address has no dot, unless it ends in an IPv4 address.
bool is_local_name(const std::string& host) {
  in_addr address{};
  return host.find('.') == std::string::npos || host.find(':') != std::string::npos ||
         inet_pton(AF_INET, host.c_str(), &address) == 1 ||
         std::ranges::any_of(local_domains, [&](std::string_view domain) { return host.ends_with(domain); });
}

const std::string& machine_name() {
  static const std::string name = [] {
    std::array<char, 256> buffer{};
    return ::gethostname(buffer.data(), buffer.size() - 1) == 0 ? lowercase(buffer.data()) : std::string();
  }();
  return name;
}

// Nearly every request has the same Host as the one before, and parsing it took a thirtieth of a small request's time.
const std::optional<config::Address>& address_in(std::string_view host_field) {
  thread_local std::string latest_field;
  thread_local std::optional<config::Address> address;
  if (host_field == latest_field) return address;
  latest_field = host_field;
  try {
    address = config::parse_url(host_field).address;
    if (address->host.ends_with('.')) address->host.pop_back();
  } catch (const config::ConfigError&) {
    address.reset();
  }
  return address;
}

// By the Fetch standard a browser adds Origin to all but GET and HEAD, and a script can remove neither field.
bool may_be_from_browser(const http::Head& head) {
  const bool reads = head.method == "GET" || head.method == "HEAD";
  return !head.field("origin").empty() || !head.field("sec-fetch-site").empty() ||
         (reads && !head.field("accept-encoding").empty());
}

}  // namespace

bool KnownHosts::has(std::string_view host_field) const {
  if (host_field.empty()) return true;  // no browser leaves it out
  const std::optional<config::Address>& address = address_in(host_field);
  if (!address) return false;
  const std::string& host = address->host;
  const auto matches = [&](std::string_view entry) {
    return entry.starts_with('*') ? host.ends_with(entry.substr(1)) : host == entry;
  };
  return address->is_loopback() || std::ranges::any_of(listed, matches) ||
         (has_local_network && (is_local_name(host) || host == machine));
}

void KnownHosts::require(const http::Head& head) const {
  constexpr std::size_t max_quoted = 200;
  if (const std::string_view host = head.field("host"); !has(host)) {
    throw Error(403, "foreign_host",
                fmt::format("the Host '{}' is not known as a name of this server: add it to allowed_hosts",
                            host.substr(0, max_quoted)));
  }
}

void check_api_host(const config::Config& config, const http::Head& head) {
  // A browser refuses a certificate that is not for the page's name.
  if (!config.tls.key.empty()) return;
  // On a network, SDKs and fronts call by names that warmline cannot know unless they are listed.
  if (!config.listen.is_loopback() && config.allowed_hosts.empty() && !may_be_from_browser(head)) return;
  KnownHosts{.listed = config.allowed_hosts, .has_local_network = true, .machine = machine_name()}.require(head);
}

}  // namespace warmline::proxy
