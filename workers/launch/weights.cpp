#include "workers/launch/weights.hpp"

#include <algorithm>
#include <chrono>

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <sys/stat.h>
#include <unistd.h>

#include "workers/launch/listener.hpp"
#include "workers/launch/model_file.hpp"

namespace warmline::workers {
namespace {

namespace fs = std::filesystem;

// Processes and files get their times from clocks that tick at 100 Hz or faster.
constexpr Seconds clock_tolerance{0.02};

std::vector<std::string> values_of(const Listener& engine, std::initializer_list<std::string_view> flags) {
  std::vector<std::string> values;
  for (std::size_t i = 1; i < engine.command.size(); ++i) {
    if (std::ranges::count(flags, engine.command[i - 1]) > 0) values.push_back(engine.command[i]);
  }
  return values;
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

Weights attached_weights(const Attached& attached) {
  if (attached.local_port == 0 && attached.model_file.empty()) return {};
  std::optional<Listener> engine = attached.model_file.empty() ? find_listener(attached.local_port) : std::nullopt;
  // A process that was not told of the model may only pass requests on.
  if (engine && !attached.is_router && std::ranges::count(engine->command, attached.model) == 0) engine.reset();
  std::vector<std::string> names =
      parts_of(attached.model_file.empty() ? attached.model : fs::absolute(attached.model_file).string());
  names.insert(names.end(), attached.adapters.begin(), attached.adapters.end());
  Weights weights;
  if (engine) {
    // An override changes the KV cache in ways that a short prompt may not show.
    weights.settings = fmt::to_string(fmt::join(values_of(*engine, {"--override-kv", "--override_kv"}), "\n"));
    const std::vector<std::string> projectors = values_of(*engine, {"--mmproj", "-mm"});
    names.insert(names.end(), projectors.begin(), projectors.end());
    weights.has_projector = !projectors.empty();
  }
  for (const fs::path name : names) {
    if (!engine && name.is_relative()) return {};
    const std::optional<StampedFile> file = StampedFile::of(engine ? engine->sees(name) : name);
    // A running engine keeps the weights of a file that has been replaced. A router's children start later than it.
    if (!file || (engine && !attached.is_router && file->changed > engine->started + clock_tolerance)) return {};
    weights.files.push_back(*file);
  }
  return weights;
}

}  // namespace warmline::workers
