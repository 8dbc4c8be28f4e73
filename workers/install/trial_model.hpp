#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

// A made-up model that recites the alphabet and ends its turn. It has the kinds of layers, weights and chat template
// that real ones have, so an engine runs its usual kernels for it. No I/O.
namespace warmline::workers::install {

// A prompt, long enough for the kernels that take batches, and its only right continuation. A byte is a token.
inline constexpr std::string_view trial_prompt =
    "A build is accepted once it has read these words in one batch, and then gone on, token by token, from the letter "
    "a";
inline constexpr std::string_view trial_reply = "bcdefghijklmnopq";

// The bytes of a GGUF file, with about 0.5 MB for each layer.
[[nodiscard]] std::string trial_model(std::size_t layers);

// The same with so much 16-bit KV for each token, and with logprobs that depend on all that it has read. Throws
// std::invalid_argument unless that is a whole number of KiB, up to 1 MiB.
[[nodiscard]] std::string made_up_model(std::uint64_t kv_bytes);

}  // namespace warmline::workers::install
