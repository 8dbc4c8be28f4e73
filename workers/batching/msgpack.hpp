#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace warmline::workers::batching {

// The same value as JSON, with bytes as a string in hex. Nothing if it is invalid, or nested more than 16 deep.
std::optional<std::string> msgpack_to_json(std::string_view msgpack);

}  // namespace warmline::workers::batching
