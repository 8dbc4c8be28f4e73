#pragma once

#include <span>
#include <string_view>

namespace warmline::workers {

// All that a worker's `engine` may be, but for "detect".
std::span<const std::string_view> engine_names();

}  // namespace warmline::workers
