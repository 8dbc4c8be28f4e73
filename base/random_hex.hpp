#pragma once

#include <cstddef>
#include <string>

namespace warmline {

// Unguessable, and twice as many characters as `bytes`.
[[nodiscard]] std::string random_hex(std::size_t bytes);

}  // namespace warmline
