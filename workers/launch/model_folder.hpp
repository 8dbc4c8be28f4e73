#pragma once

#include <filesystem>
#include <vector>

#include "config/config.hpp"

namespace warmline::workers {

// A model for each GGUF file in the folder and below it, launched as `base` says, with the projector that belongs to
// it. A file that cannot be served is left out with a warning. Throws config::ConfigError if none is left.
[[nodiscard]] std::vector<config::Model> models_in(const std::filesystem::path& folder, const config::Launch& base);

}  // namespace warmline::workers
