#pragma once

#include <chrono>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "workers/launch/child_process.hpp"

// Runs another program to its end, and collects what it prints.
namespace warmline::workers {

// On PATH, or where GPU toolkits put their programs.
[[nodiscard]] std::optional<std::filesystem::path> find_tool(const std::string& name);

struct RunOptions {
  std::vector<std::string> environment = current_environment();
  std::optional<std::chrono::seconds> timeout;
  std::function<bool()> cancelled;  // optional
  bool echo = false;                // show the output on stderr as it comes
};

struct Finished {
  std::optional<int> status;  // empty if the program did not start, was killed or was given up
  std::string ending;         // "exited with status 1"
  std::string output;         // the first megabyte of stdout and stderr

  [[nodiscard]] std::string last_line() const;
  // The ending, and the last line if there is any.
  [[nodiscard]] std::string complaint() const;
};

// The first word is a path, or a name for find_tool. No shell sees the words.
[[nodiscard]] Finished run_program(std::vector<std::string> words, const RunOptions& options = {});

// Returns the output. Throws std::runtime_error unless the program succeeds.
std::string run_checked(const std::vector<std::string>& words, const RunOptions& options = {});

}  // namespace warmline::workers
