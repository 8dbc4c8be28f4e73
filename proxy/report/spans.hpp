#pragma once

#include <string>

#include "proxy/report/turn_report.hpp"

// OpenTelemetry spans, in the JSON form of OTLP.
namespace warmline::proxy {

// The request's span and one for each of its phases, with commas between them. The report must have a span's id.
std::string spans_of(const TurnReport& turn);
std::string export_request(std::string_view service_name, std::string_view spans);

}  // namespace warmline::proxy
