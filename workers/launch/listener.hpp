#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/time.hpp"

// Finds the local process behind an attached engine's port, in Linux's /proc.
namespace warmline::workers {

struct Listener {
  std::filesystem::path folder;  // in /proc
  std::vector<std::string> command;
  Seconds started{};  // Unix time

  // Where this process finds the file that the listener knows by that name.
  [[nodiscard]] std::filesystem::path sees(const std::filesystem::path& name) const {
    return folder / (name.is_relative() ? "cwd" : "root") / name.relative_path();
  }
};

// Nothing on other systems, and for a process of another user or container. Blocks.
std::optional<Listener> find_listener(std::uint16_t port);

// The inodes of the sockets that listen on a port, from a table such as /proc/net/tcp.
std::vector<std::string> listening_sockets(std::string_view table, std::uint16_t port);
// A process's start in clock ticks since the boot, from its `stat` file.
std::optional<std::uint64_t> start_ticks(std::string_view stat);

}  // namespace warmline::workers
