#pragma once

#include <chrono>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include <sys/types.h>

#include "base/descriptor.hpp"

namespace warmline::workers {

struct Command {
  std::vector<std::string> argv;         // the first is the program's path
  std::vector<std::string> environment;  // "NAME=value"; nothing else is inherited
  bool blocks_stop_signals = false;      // SIGTERM, SIGINT and SIGHUP then never reach it
};

// As exec takes them, with a null at the end. They point into `strings`.
[[nodiscard]] std::vector<char*> c_strings(std::vector<std::string>& strings);

// From now on, no child inherits a variable that reveals one of these. Thread-safe.
void withhold_secrets(const std::set<std::string>& secrets);
// What a child may inherit.
[[nodiscard]] std::vector<std::string> current_environment();
// With `more` in place of the entries of the same names.
[[nodiscard]] std::vector<std::string> with_variables(std::vector<std::string> environment,
                                                      const std::vector<std::string>& more);

// A program in a process group of its own, with default signal handling and none of our descriptors. The group is
// killed when this object or this process ends, even by SIGKILL. For one thread at a time.
class ChildProcess {
 public:
  explicit ChildProcess(const Command& command);  // throws std::system_error
  ~ChildProcess();
  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;

  // Some of its stdout and stderr; empty if none came within `wait`.
  [[nodiscard]] std::string read(std::chrono::milliseconds wait);

  // Once it has ended, how: "exited with status 1".
  [[nodiscard]] const std::optional<std::string>& ending();

  // Once ending() has a value: the status that it exited with, unless it was killed.
  [[nodiscard]] std::optional<int> exit_status() const { return exit_status_; }

  // Whether some process of its group still held its output open at the last read.
  [[nodiscard]] bool may_write() const { return static_cast<bool>(output_); }

  void terminate() const;  // sends SIGTERM and returns

 private:
  void kill_group() const;

  Descriptor lifeline_;
  Descriptor output_;
  pid_t guard_ = -1;  // leads the group
  pid_t pid_ = -1;
  std::optional<std::string> ending_;
  std::optional<int> exit_status_;
};

}  // namespace warmline::workers
