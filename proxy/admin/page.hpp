#pragma once

#include <optional>
#include <string_view>

#include "base/http/message.hpp"

namespace warmline::proxy {

// A file of the status page, which the build takes from dashboards/status/.
std::optional<http::Response> page_file(std::string_view path);

}  // namespace warmline::proxy
