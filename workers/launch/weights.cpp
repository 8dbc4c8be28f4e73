#include "workers/launch/weights.hpp"

#include <algorithm>
#include <chrono>

#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include "workers/launch/listener.hpp"
#include "workers/launch/model_file.hpp"

namespace warmline::workers {
namespace {

namespace fs = std::filesystem;

// Processes and files get their times from clocks that tick at 100 Hz or faster.
constexpr router::Seconds clock_tolerance{0.02};

// The flags that change a model's KV cache in ways that a short prompt may not show.
std::string overrides_in(const std::vector<std::string>& command) {
  std::string overrides;
  for (std::size_t i = 1; i < command.size(); ++i) {
    if (command[i - 1] == "--override-kv" || command[i - 1] == "--override_kv") overrides += command[i] + "\n";
  }
  return overrides;
}

}  // namespace

std::optional<StampedFile> StampedFile::of(const fs::path& path) {
  struct stat status{};
  if (::stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode) || ::access(path.c_str(), R_OK) != 0)
    return std::nullopt;
#ifdef __APPLE__
  const timespec changed = status.st_ctimespec;
#else
  const timespec changed = status.st_ctim;
#endif
  return StampedFile{
      path,
      fmt::format("{}:{}.{}:{}:{}\n", status.st_ino, changed.tv_sec, changed.tv_nsec, status.st_size, status.st_mtime),
      static_cast<std::uint64_t>(status.st_size),
      std::chrono::seconds(changed.tv_sec) + std::chrono::nanoseconds(changed.tv_nsec)};
}

bool StampedFile::is_unchanged() const {
  const std::optional<StampedFile> now = of(path);
  return now && now->stamp == stamp;
}

Weights attached_weights(const std::vector<std::string>& paths, std::uint16_t port, bool is_router) {
  std::optional<Listener> engine = port == 0 ? std::nullopt : find_listener(port);
  // A process that was not told of the model may only pass requests on.
  const auto names_model = [&](const std::string& word) { return word == paths.front(); };
  if (engine && !is_router && std::ranges::none_of(engine->command, names_model)) engine.reset();
  std::vector<std::string> names = parts_of(paths.front());
  names.insert(names.end(), paths.begin() + 1, paths.end());
  Weights weights{.settings = engine ? overrides_in(engine->command) : ""};
  for (const fs::path name : names) {
    if (!engine && name.is_relative()) return {};
    const std::optional<StampedFile> file = StampedFile::of(engine ? engine->sees(name) : name);
    // A running engine keeps the weights of a file that has been replaced. A router's children start later than it.
    if (!file || (engine && !is_router && file->changed > engine->started + clock_tolerance)) return {};
    weights.files.push_back(*file);
  }
  return weights;
}

}  // namespace warmline::workers
