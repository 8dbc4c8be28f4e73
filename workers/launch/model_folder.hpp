#pragma once

#include <filesystem>
#include <vector>

#include "config/config.hpp"

namespace warmline::workers {

// Replaces each entry of `models` that names a folder by a model for each GGUF file in that folder and below it, with
// the entry's settings and the projector that belongs to the file. A model that the config names itself wins over a
// folder's of the same name or file. Of namesakes in several folders, the later gets its folder's name in front. A file
// or a folder that cannot be served is left out with a warning. Throws config::ConfigError if no model is left.
void list_folders(config::Config& config);

// A model for each GGUF file in the folder and below it, launched as `base` says, with the projector that belongs to
// it. A file that cannot be served is left out with a warning. Throws config::ConfigError if none is left.
[[nodiscard]] std::vector<config::Model> models_in(const std::filesystem::path& folder, const config::Launch& base);

}  // namespace warmline::workers
