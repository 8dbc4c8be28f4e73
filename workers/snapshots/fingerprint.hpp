// Compares engines by their logprobs on a fixed prompt.
#pragma once

#include <string_view>

namespace warmline::workers {

// A fingerprint lists the likeliest tokens, each as "id:logprob ". Two are alike if they are equal, or if they share
// most of their tokens and those differ by no more than `tolerance` on average.
[[nodiscard]] bool are_alike(std::string_view first, std::string_view second, double tolerance);

}  // namespace warmline::workers
