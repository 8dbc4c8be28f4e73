// Who a request says that it is from.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "base/http/message.hpp"
#include "config/secrets.hpp"

namespace warmline::proxy {

// From the Authorization field. Empty if there is none.
std::string_view bearer_token(const http::Head& head);

// The name of the admin whose token the request bears.
std::optional<std::string> admin_of(const http::Head& head, std::span<const config::Admin> admins);

}  // namespace warmline::proxy
