#include "proxy/access/cors.hpp"

#include <algorithm>

#include <fmt/format.h>

#include "base/ascii.hpp"
#include "base/error.hpp"

namespace warmline::proxy {

std::optional<CorsGrant> check_origin(const config::Cors& cors, const http::Head& head, bool is_web_socket) {
  const std::string_view origin = head.field("origin");
  if (origin.empty()) return std::nullopt;
  const bool preflight = head.method == "OPTIONS" && !head.field("access-control-request-method").empty();
  const std::string wanted = lowercase(origin);
  if (std::ranges::none_of(cors.origins,
                           [&](const std::string& listed) { return listed == "*" || listed == wanted; })) {
    // Desktop apps send an Origin too. A page cannot send JSON without asking first, so JSON is let through.
    const bool is_json = lowercase(head.field("content-type")).starts_with("application/json");
    if (!preflight && !is_web_socket && (head.method != "POST" || is_json)) return std::nullopt;
    throw Error(403, "origin_not_allowed",
                fmt::format("the origin '{}' is not in cors.origins", origin.substr(0, 200)));
  }
  CorsGrant grant{.preflight = preflight};
  grant.fields.add("Access-Control-Allow-Origin", origin).add("Vary", "Origin");
  if (!preflight) {
    grant.fields.add("Access-Control-Expose-Headers", "*");
    return grant;
  }
  const auto max_age = std::chrono::duration_cast<std::chrono::seconds>(cors.max_age);
  grant.fields.add("Access-Control-Allow-Methods", "GET, POST, DELETE")
      .add("Access-Control-Allow-Headers", head.field("access-control-request-headers"))
      .add("Access-Control-Max-Age", std::to_string(max_age.count()));
  return grant;
}

}  // namespace warmline::proxy
