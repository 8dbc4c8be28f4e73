// What a terminal shows in place of the request log's JSON. Lines are printable, and have no line end.
#pragma once

#include <span>
#include <string>

#include "proxy/report/running_turns.hpp"
#include "proxy/report/turn_report.hpp"

namespace warmline::proxy {

// Empty for a request that went well without a slot, such as the many token counts of an agent.
[[nodiscard]] std::string terminal_line(const TurnReport& turn);
// Of the first of `turns` whose prefill is long. Empty if there is none.
[[nodiscard]] std::string prefill_line(std::span<const TurnProgress> turns);

}  // namespace warmline::proxy
