#pragma once

#include <filesystem>
#include <string>

#include "tools/launch/launch.hpp"
#include "tools/launch/server_lease.hpp"
#include "workers/launch/child_process.hpp"

namespace warmline::cli {

struct FoundServer {
  std::string api_url;        // as it listens, so the host may be a wildcard
  std::filesystem::path log;  // empty unless this launch has started it

  [[nodiscard]] bool is_new() const { return !log.empty(); }
};

// This program, without arguments, in the environment that a server needs.
[[nodiscard]] workers::Command own_command(const std::string& called_as);

// Whether --model names a model's file, here or on the hub.
[[nodiscard]] bool names_model_file(const std::string& model);

// Returns once a server answers `admin`, which it starts if there is none. Throws as launch_agent does.
[[nodiscard]] FoundServer find_or_start_server(const LaunchOptions& options, const AdminClient& admin,
                                               const ServerLease& lease);

}  // namespace warmline::cli
