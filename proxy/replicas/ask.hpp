#pragma once

#include "base/async.hpp"
#include "router/store/valkey.hpp"

namespace warmline::proxy {

// One round trip to Valkey, without blocking the I/O thread. Nothing if the command fails or outlasts the connection's
// timeout, and nothing at once while an earlier one does.
http::Task<router::Valkey::Reply> ask(router::Valkey& valkey, router::Valkey::Command command);

}  // namespace warmline::proxy
