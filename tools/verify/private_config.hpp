#pragma once

#include <filesystem>
#include <string>

#include "config/config.hpp"

// The settings of the server that `warmline verify` starts. No I/O.
namespace warmline::verify {

struct Privacy {
  std::filesystem::path data_dir;
  std::string api_key;  // of the one tenant, if the user has any
  std::string admin_token;
  bool uses_snapshot_dir = false;  // attached engines may save into the user's snapshots.dir
};

// The user's engine settings for one model, on at most two workers, with its own folder and ports. Nothing else is
// taken over, so the server reaches no remote tier, Valkey, collector or other model. Throws config::ConfigError.
[[nodiscard]] config::Config private_config(const config::Config& users, const config::Model& model,
                                            const Privacy& privacy);

// The members of a request by which the model's settings change its template's rendering, as a JSON object.
[[nodiscard]] std::string template_options(const config::Model& model);

}  // namespace warmline::verify
