#include <arpa/inet.h>
#include <boost/url/parse.hpp>

#include "base/ascii.hpp"
#include "config/load.hpp"

// No message here repeats its input, since a URL may hold a password.
namespace warmline::config {
namespace {

constexpr auto npos = std::string_view::npos;

// The scheme may be left out. Boost 1.81 ends a host after any start that is an IPv4 address, and would read
// 127.0.0.1.example.com as loopback. So any host but an IPv6 address is given a letter in front, which `address_of`
// drops.
std::string for_boost(std::string_view text) {
  const std::size_t end = text.find("://");
  const std::string scheme = end == npos ? "http" : lowercase(text.substr(0, end));
  if (scheme != "http" && scheme != "https") throw ConfigError("only http:// and https:// are supported");
  if (end != npos) text.remove_prefix(end + 3);
  return scheme + (text.starts_with('[') ? "://" : "://x") + std::string(text);
}

boost::urls::url_view read_url(const std::string& text) {
  if (const auto url = boost::urls::parse_uri(text)) return *url;
  throw ConfigError("expected host:port, as in 127.0.0.1:8080 or [::1]:8080, with any path percent-encoded");
}

Address address_of(const boost::urls::url_view& url, std::optional<std::uint16_t> default_port) {
  if (url.has_userinfo()) throw ConfigError("a user name or password is not supported here; use api_key");
  const std::string host = lowercase(url.encoded_host_address()).substr(url.encoded_host().starts_with('[') ? 0 : 1);
  if (host.empty()) throw ConfigError("the host is missing: 127.0.0.1 is this machine, 0.0.0.0 every interface");
  if (!is_word(host, ":._-")) throw ConfigError("the host is neither a name nor an IP address");
  if (!url.has_port() && default_port) return {host, *default_port};
  if (!url.has_port()) throw ConfigError("expected host:port, as in 127.0.0.1:8080");
  // Boost reads an empty port as 0, and one that is too large as 0 or as its low bits.
  const std::string_view digits = url.port();
  if (digits.empty() || digits.size() > 9 || std::stoul(std::string(digits)) > UINT16_MAX)
    throw ConfigError("the port must be a number up to 65535");
  return {host, url.port_number()};
}

std::string_view without_trailing_slashes(std::string_view text) {
  while (text.ends_with('/')) text.remove_suffix(1);
  return text;
}

}  // namespace

bool Address::is_loopback() const {
  in_addr v4{};
  if (inet_pton(AF_INET, host.c_str(), &v4) == 1) return host.starts_with("127.");
  in6_addr v6{};
  if (inet_pton(AF_INET6, host.c_str(), &v6) == 1) return IN6_IS_ADDR_LOOPBACK(&v6) != 0;
  return host == "localhost";
}

std::string Url::authority() const {
  const bool ipv6 = address.host.find(':') != npos;
  return (ipv6 ? "[" + address.host + "]" : address.host) + ":" + std::to_string(address.port);
}

std::string Url::text() const { return (https ? "https://" : "http://") + authority() + base_path; }

Url parse_url(std::string_view text) {
  const std::string whole = for_boost(trim(text));
  const boost::urls::url_view url = read_url(whole);
  if (url.has_query() || url.has_fragment()) throw ConfigError("a worker URL takes no query or fragment");
  if (is_digits(url.encoded_authority().substr(1)))
    throw ConfigError("the host is missing, as in http://127.0.0.1:8001");
  const bool https = url.scheme_id() == boost::urls::scheme::https;
  const Address address = address_of(url, https ? 443 : 80);
  if (address.port == 0) throw ConfigError("a worker's port cannot be 0");

  std::string_view path = without_trailing_slashes(url.encoded_path());
  for (const std::string_view route : {"/v1/chat/completions", "/v1/models", "/v1"}) {
    if (lowercase(path).ends_with(route)) path.remove_suffix(route.size());
  }
  return {address, std::string(without_trailing_slashes(path)), https};
}

Address parse_address(std::string_view text) {
  std::string whole = for_boost(without_trailing_slashes(trim(text)));
  if (whole.starts_with("https:")) throw ConfigError("give host:port alone; tls.certificate and tls.key turn on HTTPS");
  constexpr std::string_view scheme = "http://x";
  if (is_digits(std::string_view(whole).substr(scheme.size()))) whole.insert(scheme.size(), "127.0.0.1:");
  const boost::urls::url_view url = read_url(whole);
  if (!url.encoded_resource().empty()) throw ConfigError("expected host:port, as in 127.0.0.1:8080");
  return address_of(url, std::nullopt);
}

}  // namespace warmline::config
