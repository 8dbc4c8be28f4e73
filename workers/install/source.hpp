#pragma once

#include <string>

#include "workers/install/engine_cache.hpp"

namespace warmline::workers::install {

// Compiles llama-server for this very machine, and puts it in a new folder. `source` is a folder, which needs no
// network, or else a tag or "latest". Throws std::runtime_error.
[[nodiscard]] StoredBuild install_from_source(const std::string& source, Backend backend, const Machine& machine,
                                              const CacheWriter& writer);

}  // namespace warmline::workers::install
