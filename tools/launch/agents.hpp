#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

// How each coding agent is pointed at warmline for one run, over whatever its own config says. No I/O.
namespace warmline::cli {

struct AgentSession {
  std::string url;  // of the API, without /v1
  std::string key;
  std::string model;
  std::optional<std::size_t> context;
  std::vector<std::string> arguments;    // the user's
  std::vector<std::string> environment;  // the user's, as "NAME=value"
  std::filesystem::path folder;          // private, and there for as long as the agent runs
  std::string system_settings;           // the text of the file that system_settings_file names
};

// The key is never among the arguments, which any user of the machine can read.
struct AgentRun {
  std::vector<std::string> arguments;
  std::vector<std::string> environment;
  std::map<std::filesystem::path, std::string> files;  // to write first
};

// Each is its program's name too.
[[nodiscard]] std::vector<std::string> agent_names();

// An administrator's file that the agent's run would hide, and so must carry along. Empty if it has none.
[[nodiscard]] std::filesystem::path system_settings_file(const std::string& agent,
                                                         const std::vector<std::string>& environment);

// Throws std::runtime_error if the system settings cannot be read.
[[nodiscard]] AgentRun plan_agent_run(const std::string& agent, const AgentSession& session);

}  // namespace warmline::cli
