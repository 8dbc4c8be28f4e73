#pragma once

#include <optional>

#include "tools/simulate/trace.hpp"

namespace warmline::router::sim {

// Reads warmline's own request log, or gives nothing if the text is not one. Lines of other kinds are passed over, as
// is whatever a log collector has put before a line. With a `model`, only its turns count. Throws as parse_trace does.
std::optional<Trace> parse_request_log(std::string_view text, std::string_view source, std::string_view model);

}  // namespace warmline::router::sim
