#include "workers/launch/listener.hpp"

#include <algorithm>
#include <cstdlib>
#include <ranges>

#include <fmt/format.h>
#include <re2/re2.h>
#include <unistd.h>

#include "base/clock.hpp"
#include "base/files.hpp"

namespace warmline::workers {
namespace {

namespace fs = std::filesystem;

// Processes come and go, and most are not ours to look into, so errors only end a listing.
std::vector<fs::path> entries_of(const fs::path& folder) {
  std::vector<fs::path> entries;
  std::error_code error;
  for (fs::directory_iterator at(folder, error); !error && at != fs::directory_iterator(); at.increment(error))
    entries.push_back(at->path());
  return entries;
}

bool holds_socket(const fs::path& process, std::string_view inode) {
  const fs::path wanted = fmt::format("socket:[{}]", inode);
  return std::ranges::any_of(entries_of(process / "fd"), [&](const fs::path& descriptor) {
    std::error_code ignored;
    return fs::read_symlink(descriptor, ignored) == wanted;
  });
}

}  // namespace

std::vector<std::string> listening_sockets(std::string_view table, std::uint16_t port) {
  const RE2 row(fmt::format(R"((?m)^ *\d+: \w+:{:04X} \S+ 0A(?: +\S+){{5}} +(\d+))", port), RE2::Latin1);
  std::vector<std::string> inodes;
  re2::StringPiece rest(table);
  for (std::string inode; RE2::FindAndConsume(&rest, row, &inode);) inodes.push_back(inode);
  return inodes;
}

// It is the 22nd field. The second is a name in brackets, which may hold anything.
std::optional<std::uint64_t> start_ticks(std::string_view stat) {
  static const RE2 field(R"((?s)^.*\)(?: \S+){19} (\d+))", RE2::Latin1);
  std::uint64_t ticks = 0;
  return RE2::PartialMatch(stat, field, &ticks) ? std::optional(ticks) : std::nullopt;
}

std::optional<Listener> find_listener(std::uint16_t port) {
  const std::vector<std::string> sockets =
      listening_sockets(read_file("/proc/net/tcp") + read_file("/proc/net/tcp6"), port);
  if (sockets.size() != 1) return std::nullopt;
  for (const fs::path& process : entries_of("/proc")) {
    if (!holds_socket(process, sockets.front())) continue;
    const std::optional<std::uint64_t> ticks = start_ticks(read_file(process / "stat"));
    if (!ticks) break;
    const Seconds uptime(std::strtod(read_file("/proc/uptime").c_str(), nullptr));
    const Seconds after_boot(static_cast<double>(*ticks) / static_cast<double>(::sysconf(_SC_CLK_TCK)));
    Listener listener{.folder = process, .started = unix_now() - uptime + after_boot};
    const std::string command = read_file(process / "cmdline");
    for (const auto word : command | std::views::split('\0')) listener.command.emplace_back(word.begin(), word.end());
    return listener;
  }
  return std::nullopt;
}

}  // namespace warmline::workers
