#include <algorithm>

#include "base/ascii.hpp"
#include "config/load.hpp"
#include "config/percent.hpp"
#include "config/units.hpp"

// No message here repeats its input, which may hold a password.
namespace warmline::config {

Valkey parse_valkey(std::string_view text) {
  Valkey server;
  text = trim(text);
  if (const auto end = text.find("://"); end != std::string_view::npos) {
    const std::string scheme = lowercase(text.substr(0, end));
    server.tls = scheme == "rediss" || scheme == "valkeys";
    if (!server.tls && scheme != "redis" && scheme != "valkey")
      throw ConfigError("expected redis:// or valkey://, or for TLS, rediss:// or valkeys://");
    text.remove_prefix(end + 3);
  }
  if (const auto end = text.rfind('@'); end != std::string_view::npos) {
    const std::string_view login = text.substr(0, end);
    const auto colon = login.find(':');
    if (colon != std::string_view::npos) server.user = percent_decoded(login.substr(0, colon));
    server.password = percent_decoded(colon == std::string_view::npos ? login : login.substr(colon + 1));
    text.remove_prefix(end + 1);
  }
  if (const auto slash = text.find('/'); slash != std::string_view::npos) {
    const std::string_view database = text.substr(slash + 1);
    if (!database.empty() && !is_digits(database)) throw ConfigError("only a database's number may follow the port");
    if (!database.empty()) server.database = parse_count(database);
    text = text.substr(0, slash);
  }
  const bool has_port = text.find(':') != std::string_view::npos && !text.ends_with(']');
  server.address = parse_address(std::string(text) + (has_port ? "" : ":6379"));
  if (server.address.port == 0) throw ConfigError("the port cannot be 0");
  return server;
}

}  // namespace warmline::config
