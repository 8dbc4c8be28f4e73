// The log's record of who changed what through the admin API.
#pragma once

#include <functional>
#include <string_view>

#include "base/http/message.hpp"

namespace warmline::proxy {

struct AdminCall {
  std::string_view caller;
  std::string_view address;
  const http::Head& head;
  std::string_view body;
};

// Runs `act`. Unless the call only reads, it is logged first, and again if `act` throws Error.
void audited(const AdminCall& call, const std::function<void()>& act);

}  // namespace warmline::proxy
