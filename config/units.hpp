#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "config/config.hpp"

// Values as people write them. Parsers throw ConfigError, whose message does not repeat the input.
namespace warmline::config {

[[nodiscard]] bool parse_bool(std::string_view text);
[[nodiscard]] std::size_t parse_count(std::string_view text);   // 20000, 20_000
[[nodiscard]] std::size_t parse_tokens(std::string_view text);  // also 32k, where k is 1024
[[nodiscard]] std::uint64_t parse_size(std::string_view text);  // 64GiB, 500 MB, or bytes
[[nodiscard]] Duration parse_duration(std::string_view text);   // 90s, 1h30m
[[nodiscard]] double parse_share(std::string_view text);        // 0.3, 30%
[[nodiscard]] double parse_weight(std::string_view text);       // 2, 0.5

// In the largest unit that is exact.
[[nodiscard]] std::string format_size(std::uint64_t bytes);
[[nodiscard]] std::string format_duration(Duration duration);

}  // namespace warmline::config
