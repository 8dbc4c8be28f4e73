#pragma once

#include <span>
#include <string>

#include "proxy/report/turn_report.hpp"

namespace warmline::proxy {

// Sums up the last hour of `turns`, in all and as a series of 60 equal steps that ends at `now`. It counts as the
// metrics do.
std::string traffic_json(std::span<const TurnReport> turns, Seconds now);

}  // namespace warmline::proxy
