#pragma once

#include <chrono>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

// The programs that an install runs, and what it tells the user.
namespace warmline::workers::install {

// Prints a line of progress on stderr.
void say(std::string_view line);

// On PATH, or where GPU toolkits put their programs.
[[nodiscard]] std::optional<std::filesystem::path> find_tool(const std::string& name);

struct RunOptions {
  std::vector<std::string> environment;  // "NAME=value", in place of our own variables of these names
  std::optional<std::chrono::seconds> timeout;
  bool echo = false;  // show its output on stderr as it comes
};

struct Finished {
  std::optional<int> status;  // empty if it did not start, was killed or ran out of time
  std::string ending;         // "exited with status 1"
  std::string output;         // the first megabyte of stdout and stderr

  [[nodiscard]] std::string last_line() const;
};

// The first word is a path, or a name for find_tool. No shell sees the words.
[[nodiscard]] Finished run(std::vector<std::string> words, const RunOptions& options);

// Returns its output. Throws std::runtime_error unless it succeeds.
std::string run_checked(const std::vector<std::string>& words, const RunOptions& options = {});

}  // namespace warmline::workers::install
