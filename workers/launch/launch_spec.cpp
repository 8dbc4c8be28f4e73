#include "workers/launch/launch_spec.hpp"

#include <cstdlib>
#include <fstream>
#include <optional>
#include <sstream>
#include <stdexcept>

#include <fmt/format.h>
#include <xxhash.h>

#include "workers/descriptor.hpp"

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

// Empty for anything but a file.
std::string stamp(const fs::path& file) {
  std::error_code error;
  const auto size = fs::file_size(file, error);
  if (error) return {};
  const auto modified = std::chrono::nanoseconds(fs::last_write_time(file, error).time_since_epoch());
  return fmt::format("{}:{}:{}\n", fs::canonical(file, error).string(), size, modified.count());
}

// A split model is named by its first part, "name-00001-of-00003.gguf".
std::string model_stamp(const fs::path& model) {
  auto text = stamp(model);
  auto name = model.filename().string();
  const auto number = name.rfind("-00001-of-");
  for (int part = 2; number != std::string::npos; ++part) {
    const auto next = stamp(model.parent_path() / name.replace(number, 6, fmt::format("-{:05}", part)));
    if (next.empty()) break;
    text += next;
  }
  return text;
}

// Adapters and templates are named as "a.gguf", "a.gguf,b.gguf" or "a.gguf:0.5".
std::string argument_stamp(const std::string& arg) {
  auto text = fmt::format("{}:{}\n", arg.size(), arg);
  for (const auto& item : split(arg, ',')) text += stamp(item.substr(0, item.rfind(':')));
  return text;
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

fs::path find_engine(const fs::path& configured) {
  if (!configured.empty()) {
    if (auto found = find_program(configured)) return *found;
    throw std::runtime_error(
        fmt::format("the engine {} is {}; correct engine.binary, or leave it out and run {}", configured.string(),
                    configured.has_parent_path() ? "not an executable file" : "not on PATH", install_command()));
  }
  const auto bundled = cache_dir() / "engine" / "bin" / engine_name;
  if (auto found = find_program(bundled)) return *found;
  if (auto found = find_program(engine_name)) return *found;
  throw std::runtime_error(
      fmt::format("no engine at {} or on PATH; run {}, or set engine.binary to your own llama-server", bundled.string(),
                  install_command()));
}

void check_model(const fs::path& model) {
  std::ifstream file(model, std::ios::binary);
  if (!file) throw_errno("cannot read the model " + model.string());
  std::string start(16, '\0');
  file.read(start.data(), static_cast<std::streamsize>(start.size()));
  if (start.starts_with("GGUF")) return;
  const char* hint = "";
  if (fs::is_directory(model)) hint = ", but a folder";
  if (start.starts_with("version https")) hint = ", but a Git LFS pointer; fetch it with git lfs pull";
  throw std::runtime_error(fmt::format("the model {} is not a GGUF file{}", model.string(), hint));
}

std::string launch_identity(const LaunchSpec& spec) {
  auto text = fmt::format("{}{}{}x{}\n", stamp(spec.binary), model_stamp(spec.model), spec.slots, spec.context);
  for (std::size_t i = 0; i < spec.args.size(); ++i) {
    const bool is_output = i > 0 && spec.args[i - 1] == "--log-file";  // changes on every run
    if (!is_output) text += argument_stamp(spec.args[i]);
  }
  const auto digest = XXH3_128bits(text.data(), text.size());
  return fmt::format("{:016x}{:016x}", digest.high64, digest.low64);
}

}  // namespace warmline::workers
