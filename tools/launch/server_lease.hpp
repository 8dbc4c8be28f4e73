#pragma once

#include <cstdint>
#include <filesystem>

#include "base/descriptor.hpp"

// A server that `warmline launch` started runs for as long as any launch uses it. They tell each other by locks on one
// file, which the kernel drops however a process ends. Everything here throws std::system_error.
namespace warmline::cli {

class ServerLease {
 public:
  // Waits while such a server is stopping, and then until no other launch is starting one.
  explicit ServerLease(std::uint16_t admin_port);

  [[nodiscard]] const std::filesystem::path& file() const { return file_; }
  // Whether a server that a launch started is there, even if it does not answer yet.
  [[nodiscard]] bool has_server() const;
  // Lets other launches go on, once the server answers.
  void end_start() const;
  // If no other launch uses that server, waits until it has stopped.
  void give_up() const;

 private:
  std::filesystem::path file_;
  Descriptor locks_;
};

// For the server: sends this process SIGTERM once no lease on the file is left.
void stop_when_unused(const std::filesystem::path& file);

}  // namespace warmline::cli
