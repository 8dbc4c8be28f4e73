#pragma once

#include <filesystem>
#include <string_view>
#include <vector>

#include "workers/calls/http_client.hpp"

namespace warmline::workers {

// Runs the probes that a worker gets on the bundled engine, and returns a clause for each that fails. The engine must
// have been launched with the trial's model, two slots and this folder for its slot files. Blocks, and throws Error.
[[nodiscard]] std::vector<std::string_view> failed_probes(const HttpClient& http,
                                                          const std::filesystem::path& snapshot_dir,
                                                          const CallOptions& options);

}  // namespace warmline::workers
