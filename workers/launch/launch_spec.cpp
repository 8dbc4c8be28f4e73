#include "workers/launch/launch_spec.hpp"

#include <cstdlib>
#include <optional>
#include <sstream>
#include <stdexcept>

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <unistd.h>
#include <xxhash.h>

#include "workers/launch/model_file.hpp"

namespace warmline::workers {
namespace {

namespace fs = std::filesystem;

constexpr const char* engine_name = "llama-server";

std::vector<std::string> split(const std::string& text, char separator) {
  std::vector<std::string> parts;
  std::istringstream stream(text);
  for (std::string part; std::getline(stream, part, separator);) {
    if (!part.empty()) parts.push_back(part);
  }
  return parts;
}

bool is_program(const fs::path& file) {
  std::error_code ignored;
  return fs::is_regular_file(file, ignored) && ::access(file.c_str(), X_OK) == 0;
}

// A service has a cache other than its operator's.
std::string install_command() {
  const auto cache = variable("WARMLINE_CACHE");
  return fmt::format("{}warmline engine install", cache.empty() ? "" : "WARMLINE_CACHE=" + cache + " ");
}

using Stamp = std::string (*)(const fs::path&);

// Empty for anything but a file.
std::string stamp(const fs::path& file) {
  std::error_code error;
  const auto size = fs::file_size(file, error);
  if (error) return {};
  const auto modified = std::chrono::nanoseconds(fs::last_write_time(file, error).time_since_epoch());
  return fmt::format("{}:{}:{}\n", fs::canonical(file, error).string(), size, modified.count());
}

std::string strict_stamp(const fs::path& file) {
  const std::optional<StampedFile> stamped = StampedFile::of(file);
  return stamped ? stamped->stamp + stamp(file) : "";
}

// Adapters and templates are named as "a.gguf", "a.gguf,b.gguf" or "a.gguf:0.5".
std::string argument_stamp(const std::string& arg, Stamp of_file) {
  auto text = fmt::format("{}:{}\n", arg.size(), arg);
  for (const auto& item : split(arg, ',')) text += of_file(item.substr(0, item.rfind(':')));
  return text;
}

// A file that changes on every run.
bool is_output(const std::vector<std::string>& words, std::size_t i) { return i > 0 && words[i - 1] == "--log-file"; }

std::string identity_by(const LaunchSpec& spec, Stamp of_file) {
  std::string text = of_file(spec.binary);
  for (const std::string& part : parts_of(spec.model)) text += of_file(part);
  text += fmt::format("{}x{}\n", spec.slots, spec.context);
  for (const std::vector<std::string>* words : {&spec.args, &spec.env, &spec.command}) {
    for (std::size_t i = 0; i < words->size(); ++i) {
      if (!is_output(*words, i)) text += argument_stamp((*words)[i], of_file);
    }
  }
  const auto digest = XXH3_128bits(text.data(), text.size());
  return fmt::format("{:016x}{:016x}", digest.high64, digest.low64);
}

}  // namespace

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

std::optional<fs::path> find_program(const fs::path& name) {
  if (name.has_parent_path()) return is_program(name) ? std::optional(fs::absolute(name)) : std::nullopt;
  for (const auto& folder : split(variable("PATH"), ':')) {
    if (is_program(folder / name)) return fs::absolute(folder / name);
  }
  return std::nullopt;
}

fs::path cache_dir() {
  if (const auto own = variable("WARMLINE_CACHE"); !own.empty()) return own;
  if (const auto shared = variable("XDG_CACHE_HOME"); !shared.empty()) return fs::path(shared) / "warmline";
  return variable("HOME") + "/.cache/warmline";
}

fs::path bundled_engine() { return cache_dir() / "engine" / "bin" / engine_name; }

fs::path find_engine(const fs::path& configured) {
  if (!configured.empty()) {
    if (auto found = find_program(configured)) return *found;
    throw std::runtime_error(
        fmt::format("the engine {} is {}; correct engine.binary, or leave it out and run {}", configured.string(),
                    configured.has_parent_path() ? "not an executable file" : "not on PATH", install_command()));
  }
  const auto bundled = bundled_engine();
  if (auto found = find_program(bundled)) return *found;
  if (auto found = find_program(engine_name)) return *found;
  throw std::runtime_error(
      fmt::format("no engine at {} or on PATH; run {}, or set engine.binary to your own llama-server", bundled.string(),
                  install_command()));
}

std::string launch_identity(const LaunchSpec& spec) { return identity_by(spec, stamp); }

Weights launched_weights(const LaunchSpec& spec) {
  Weights weights{.local_settings = fmt::format("{}{}", stamp(spec.binary), fmt::join(spec.env, "\n")),
                  .has_all_flags = true};
  for (const std::string& part : parts_of(spec.model)) {
    const std::optional<StampedFile> file = StampedFile::of(part);
    if (!file) return {};
    weights.files.push_back(*file);
  }
  weights.add_flags(spec.args, [](std::string_view name) { return fs::path(name); });
  return weights;
}

std::string strict_identity(const LaunchSpec& spec) { return identity_by(spec, strict_stamp); }

}  // namespace warmline::workers
