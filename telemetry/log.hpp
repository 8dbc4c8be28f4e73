#pragma once

#include <cstdint>
#include <string_view>

#include <fmt/format.h>

// The operator's log, on standard error. It keeps spdlog's headers out of other files.
namespace warmline::log {

enum class Level : std::uint8_t { info, warn, error };

void start();
void write(Level level, std::string_view line);

template <typename... Args>
void info(fmt::format_string<Args...> format, Args&&... args) {
  write(Level::info, fmt::format(format, std::forward<Args>(args)...));
}

template <typename... Args>
void warn(fmt::format_string<Args...> format, Args&&... args) {
  write(Level::warn, fmt::format(format, std::forward<Args>(args)...));
}

template <typename... Args>
void error(fmt::format_string<Args...> format, Args&&... args) {
  write(Level::error, fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace warmline::log
