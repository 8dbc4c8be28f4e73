#pragma once

#include <optional>

#include "base/http/message.hpp"
#include "config/config.hpp"

namespace warmline::proxy {

struct CorsGrant {
  http::Fields fields;     // for whatever the response is
  bool preflight = false;  // if so, the fields are the whole answer
};

// What a web page is told about its request. Throws Error (403) for an unlisted origin's preflight, and for a request
// of that origin which a browser would send without one. Browsers never ask before they open a WebSocket.
std::optional<CorsGrant> check_origin(const config::Cors& cors, const http::Head& head, bool is_web_socket = false);

}  // namespace warmline::proxy
