#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "workers/launch/child_process.hpp"
#include "workers/launch/launch_spec.hpp"

namespace warmline::workers {

struct Host {
  std::size_t cores = 1;
  std::vector<std::string> environment;
  bool has_all_cores = false;  // of the machine, which is what the engine assumes
};

// The most checkpoints that a slot of the launched engine has.
[[nodiscard]] std::size_t kept_checkpoints(const LaunchSpec& spec);

// Whether the user's arguments pick devices, in which case warmline does not.
[[nodiscard]] bool chooses_devices(const std::vector<std::string>& args);

// The names of the GPUs that warmline gives a replica.
[[nodiscard]] std::vector<std::string> gpus_of(const LaunchSpec& spec, std::size_t replica);

// Those of all replicas, unless the engine chooses for itself.
[[nodiscard]] std::vector<std::string> gpus_in_use(const LaunchSpec& spec);

// The key goes into the environment, since any user can read a command line.
[[nodiscard]] Command engine_command(const LaunchSpec& spec, const Host& host, std::size_t replica, std::uint16_t port,
                                     const std::string& api_key);

}  // namespace warmline::workers
