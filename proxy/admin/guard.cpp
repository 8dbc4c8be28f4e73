#include "proxy/admin/guard.hpp"

#include "base/ascii.hpp"
#include "base/error.hpp"
#include "proxy/access/credentials.hpp"
#include "proxy/access/known_hosts.hpp"

namespace warmline::proxy {
namespace {

std::string require_token(const http::Head& head, std::span<const config::Admin> admins) {
  if (std::optional<std::string> name = admin_of(head, admins)) return std::move(*name);
  throw Error(401, "invalid_admin_token",
              bearer_token(head).empty() ? "the admin token is needed, in 'Authorization: Bearer'"
                                         : "the admin token is wrong");
}

void require_same_origin(const http::Head& head) {
  const std::string_view site = head.field("sec-fetch-site");
  const std::string origin = lowercase(head.field("origin"));
  const std::string host = lowercase(head.field("host"));
  // Browsers send Sec-Fetch-Site to HTTPS and loopback addresses only.
  const bool same = site.empty() ? origin.empty() || origin == "http://" + host || origin == "https://" + host
                                 : site == "same-origin" || site == "none";
  if (!same) throw Error(403, "cross_origin", "pages of other sites may not use the admin API");
}

// A form cannot send this type, and a script needs a preflight for it, which is never granted.
void require_json(const http::Head& head) {
  const std::string type = lowercase(head.field("content-type"));
  if (type.substr(0, type.find_first_of("; ")) != "application/json")
    throw Error(415, "not_json", "a POST needs 'Content-Type: application/json'");
}

}  // namespace

std::string authorize_admin(const http::Head& head, const config::Config& config) {
  require_same_origin(head);
  const std::vector<config::Admin> admins = config::admins_of(config);
  if (admins.empty()) KnownHosts().require(head);
  std::string name = admins.empty() ? "a local user" : require_token(head, admins);
  if (head.method == "POST") require_json(head);
  return name;
}

void add_browser_policy(http::Fields& fields) {
  fields
      .add("Content-Security-Policy",
           "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
           "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'")
      .add("Cross-Origin-Resource-Policy", "same-origin")
      .add("X-Content-Type-Options", "nosniff")
      .add("Referrer-Policy", "no-referrer")
      .add("Cache-Control", "no-store");
}

}  // namespace warmline::proxy
