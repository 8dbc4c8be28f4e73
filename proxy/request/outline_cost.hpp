#pragma once

#include <algorithm>
#include <cstddef>
#include <string_view>

#include "transcript/json/outline.hpp"

namespace warmline::proxy {

// The most memory that an outline of a JSON text can take, known without parsing it. Each value but the first follows a
// comma or an opening bracket. Those in strings count too, since the arguments of a call are parsed as well.
inline std::size_t outline_bytes(std::string_view text) {
  const auto values = std::ranges::count_if(text, [](char c) { return c == ',' || c == '[' || c == '{'; });
  return std::min(static_cast<std::size_t>(values) + 1, json::max_values) * sizeof(json::Node);
}

}  // namespace warmline::proxy
