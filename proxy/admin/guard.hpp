#pragma once

#include <string>

#include "base/http/message.hpp"
#include "config/config.hpp"

namespace warmline::proxy {

// Returns the caller's name. Throws Error unless the request may use the admin API: it has an admin's token, if there
// are any, and no other site's page can have made the operator's browser send it.
std::string authorize_admin(const http::Head& head, const config::Config& config);

// For every answer of the admin listener: no other site may embed it, and a page runs only its own script.
void add_browser_policy(http::Fields& fields);

}  // namespace warmline::proxy
