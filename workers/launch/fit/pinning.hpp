#pragma once

#include <string>
#include <vector>

#include "config/config.hpp"

// The cards to which a user's flags and variables confine a model. No I/O.
namespace warmline::workers {

// Whether the engine's arguments let it use the GPU of this name.
[[nodiscard]] bool allows_gpu(const std::vector<std::string>& args, const std::string& gpu);

// Whether `other` can take memory on the GPUs of a model, which have these names under that model's variables.
[[nodiscard]] bool may_share_gpus(const std::vector<std::string>& gpus, const std::vector<std::string>& env,
                                  const config::Launch& other);

}  // namespace warmline::workers
