#include "workers/launch/weights.hpp"

#include <algorithm>
#include <chrono>
#include <fstream>
#include <sstream>

#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/files.hpp"
#include "workers/launch/engine_rules.hpp"
#include "workers/launch/listener.hpp"
#include "workers/launch/model_file.hpp"

namespace warmline::workers {
namespace {

namespace fs = std::filesystem;

// Processes and files get their times from clocks that tick at 100 Hz or faster.
constexpr Seconds clock_tolerance{0.02};

// An engine takes flags from variables and config files too.
bool has_other_settings(const Listener& engine) {
  std::istringstream variables(read_file(engine.folder / "environ"));
  std::vector<fs::path> folders{"/etc"};
  for (std::string variable; std::getline(variables, variable, '\0');) {
    const fs::path value = variable.substr(variable.find('=') + 1);
    if (variable.starts_with("LLAMA_ARG_")) return true;
    if (variable.starts_with("HOME=")) folders.push_back(value / ".config");
    if (variable.starts_with("XDG_CONFIG_HOME=")) folders.push_back(value);
  }
  const auto has_file = [&](const fs::path& folder) {
    return StampedFile::of(engine.sees(folder / "llama.cpp/config.ini")).has_value();
  };
  return folders.size() == 1 || std::ranges::any_of(folders, has_file);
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

// Files are named as "a.gguf", "a.gguf,b.gguf" or "a.gguf:0.5".
void Weights::add_flags(std::span<const std::string> args, const std::function<fs::path(std::string_view)>& find) {
  for (const std::string& arg : without_harmless_flags(args)) {
    std::istringstream items(arg);
    for (std::string item; std::getline(items, item, ',');) {
      std::optional<StampedFile> file = StampedFile::of(find(item));
      const std::size_t end = file ? item.size() : std::min(item.rfind(':'), item.size());
      if (!file) file = StampedFile::of(find(item.substr(0, end)));
      settings += (file ? "FILE" + item.substr(end) : item) + "\n";
      if (file) files.push_back(std::move(*file));
    }
  }
}

bool uses_long_rope(const Weights& weights, std::size_t context) {
  if (weights.files.empty()) return false;
  try {
    std::ifstream file(weights.files.front().path, std::ios::binary);
    const GgufHeader header = read_gguf(file);
    return header.has_long_rope && context > header.own_number("rope.scaling.original_context_length");
  } catch (const std::runtime_error&) {
    return false;
  }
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
  const auto find = [&](std::string_view name) { return engine ? engine->sees(name) : fs::path(name); };
  for (const std::string& name : names) {
    const std::optional<StampedFile> file = StampedFile::of(find(name));
    if (!file || (!engine && fs::path(name).is_relative())) return {};
    weights.files.push_back(*file);
  }
  if (!engine) return weights;
  weights.add_flags(std::span(engine->command).subspan(std::min<std::size_t>(1, engine->command.size())), find);
  weights.has_projector = find_flag(engine->command, "--mmproj -mm").has_value();
  // A router gives its children flags of their own, and starts them later.
  if (attached.is_router) return weights;
  weights.has_all_flags = !has_other_settings(*engine);
  // A running engine keeps the weights of a file that has been replaced.
  const auto is_newer = [&](const StampedFile& file) { return file.changed > engine->started + clock_tolerance; };
  return std::ranges::any_of(weights.files, is_newer) ? Weights() : weights;
}

}  // namespace warmline::workers
