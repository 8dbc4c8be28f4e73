#pragma once

#include <chrono>
#include <cstdint>

namespace warmline::proxy {

enum class Signal : std::uint8_t { none, stop, reload };

// From here on, SIGTERM, SIGINT and SIGHUP are only noted, and SIGPIPE is ignored.
void catch_signals();
// SIGHUP is a reload, unless it tells that the terminal has gone. That is one stop, however often it comes.
Signal wait_for_signal(std::chrono::milliseconds limit);
// From here on, Ctrl-C ends the process at once.
void end_on_interrupt();

}  // namespace warmline::proxy
