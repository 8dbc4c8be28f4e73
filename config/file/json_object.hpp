#pragma once

#include <string>

#include "config/file/value.hpp"

// A section of a config file as the text of a JSON object. Both functions throw ConfigError.
namespace warmline::config {

// A value without quotes is a flag, a number or null if it reads as one.
[[nodiscard]] std::string json_object(const Value& section);

// The same for a section whose values must all be numbers.
[[nodiscard]] std::string json_numbers(const Value& section);

}  // namespace warmline::config
