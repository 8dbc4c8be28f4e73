#include "telemetry/log.hpp"

#include <mutex>

#include <spdlog/sinks/base_sink.h>
#include <spdlog/spdlog.h>

#include "base/readable.hpp"
#include "telemetry/output.hpp"

namespace warmline::log {
namespace {

// A message may hold a client's or an engine's text.
class StandardErrorSink final : public spdlog::sinks::base_sink<std::mutex> {
  void sink_it_(const spdlog::details::log_msg& message) override {  // NOLINT(readability-identifier-naming)
    spdlog::memory_buf_t formatted;
    formatter_->format(message, formatted);
    std::string line = printable({formatted.data(), formatted.size()}, "\n\t");
    Output& output = Output::standard_error();
    if (output.takes_colors() && message.level >= spdlog::level::warn) {
      line.insert(message.color_range_end, "\033[m");
      line.insert(message.color_range_start, message.level == spdlog::level::warn ? "\033[1;33m" : "\033[1;31m");
    }
    output.write(line);
  }

  void flush_() override {}  // NOLINT(readability-identifier-naming)
};

}  // namespace

void start() {
  spdlog::set_default_logger(spdlog::create<StandardErrorSink>("warmline"));
  if (Output::standard_error().is_terminal()) {
    spdlog::set_pattern("%H:%M:%S %^%l%$ %v", spdlog::pattern_time_type::local);
  } else {
    spdlog::set_pattern("%Y-%m-%dT%H:%M:%S.%eZ %^%l%$ %v", spdlog::pattern_time_type::utc);
  }
}

void write(Level level, std::string_view line) {
  using spdlog::level::level_enum;
  const level_enum warn_or_error = level == Level::warn ? level_enum::warn : level_enum::err;
  spdlog::log(level == Level::info ? level_enum::info : warn_or_error, "{}", line);
}

}  // namespace warmline::log
