#pragma once

#include <string>
#include <vector>

#include "tools/admin_client.hpp"

namespace warmline::cli {

struct LaunchOptions {
  std::string agent;
  std::vector<std::string> agent_arguments;
  std::string model;  // a served name, or a file or hf: name
  std::string url;    // of the API; empty: the server is asked
  AdminOptions admin;
  // For a server that has to be started.
  std::string program;  // as warmline itself was called
  std::string context;
  std::string listen;
};

// The hidden flag, before `serve`, with which a launch gives its server the file for stop_when_unused.
inline constexpr const char* until_unused_flag = "--until-unused";

// Starts the server if none answers, loads the model and runs the agent. Returns the agent's exit status. Throws
// config::ConfigError for bad options, and otherwise std::runtime_error.
[[nodiscard]] int launch_agent(const LaunchOptions& options);

}  // namespace warmline::cli
