#pragma once

#include "workers/llama/renderer.hpp"

namespace warmline::workers::llama {

// The messages, without brackets, of which the template makes the prompt `wanted`, or nothing if none are found. Most
// of it travels as the content of a user message, whose `frame` is given. Blocks, and throws Error.
std::optional<std::string> carry(const Renderer& renderer, const router::History& history, const splice::Frame& frame,
                                 std::string_view wanted);

}  // namespace warmline::workers::llama
