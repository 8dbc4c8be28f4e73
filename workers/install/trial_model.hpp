#pragma once

#include <cstddef>
#include <string>
#include <string_view>

// A made-up model that recites the alphabet. It has the kinds of layers, weights and chat template that real ones have,
// so an engine runs its usual kernels for it. No I/O.
namespace warmline::workers::install {

// A prompt, long enough for the kernels that take batches, and its only right continuation. A byte is a token.
inline constexpr std::string_view trial_prompt =
    "A build is accepted once it has read these words in one batch, and then gone on, token by token, from the letter "
    "a";
inline constexpr std::string_view trial_reply = "bcdefghijklmnopq";

// The bytes of a GGUF file, with about 0.5 MB for each layer.
[[nodiscard]] std::string trial_model(std::size_t layers);

}  // namespace warmline::workers::install
