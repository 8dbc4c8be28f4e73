#pragma once

#include <string_view>

#include "base/http/message.hpp"

namespace warmline::proxy {

// Throws Error unless the request may use the admin API: it has the token, if there is one, and no other site's page
// can have made the operator's browser send it.
void authorize_admin(const http::Head& head, std::string_view token);

// For every answer of the admin listener: no other site may embed it, and a page runs only its own script.
void add_browser_policy(http::Fields& fields);

}  // namespace warmline::proxy
