#pragma once

#include "config/config.hpp"

namespace warmline::workers {

// Replaces each entry of `models` that names a folder by a model for each GGUF file in that folder and below it, with
// the entry's settings and the projector that belongs to the file. A model that the config names itself wins over a
// folder's of the same name or file. Of namesakes in several folders, the later gets its folder's name in front. A file
// or a folder that cannot be served is left out with a warning. Throws config::ConfigError if no model is left.
void list_folders(config::Config& config);

}  // namespace warmline::workers
