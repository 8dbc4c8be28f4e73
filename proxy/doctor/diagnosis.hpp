#pragma once

#include <span>
#include <string>
#include <string_view>

#include "config/config.hpp"
#include "proxy/report/turn_report.hpp"

// What `warmline doctor` and the status page say of a server's recent turns. No I/O.
namespace warmline::proxy {

// The causes of the misses, the costliest first, each with its cure. `status` is what /api/status gives.
std::string doctor_json(const config::Config& config, std::string_view status, std::span<const TurnReport> turns);

}  // namespace warmline::proxy
