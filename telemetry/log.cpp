#include "telemetry/log.hpp"

#include <spdlog/sinks/stdout_color_sinks.h>
#include <spdlog/spdlog.h>

namespace warmline::log {

void start() {
  spdlog::set_default_logger(spdlog::stderr_color_mt("warmline"));
  spdlog::set_pattern("%Y-%m-%dT%H:%M:%S.%eZ %^%l%$ %v", spdlog::pattern_time_type::utc);
}

void write(Level level, std::string_view line) {
  using spdlog::level::level_enum;
  const level_enum warn_or_error = level == Level::warn ? level_enum::warn : level_enum::err;
  spdlog::log(level == Level::info ? level_enum::info : warn_or_error, "{}", line);
}

}  // namespace warmline::log
