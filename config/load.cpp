#include "config/load.hpp"

#include <cerrno>
#include <cstdlib>
#include <system_error>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/files.hpp"
#include "config/file/value.hpp"
#include "config/schema.hpp"
#include "config/validate.hpp"

namespace warmline::config {
namespace {

namespace fs = std::filesystem;

std::string read_config(const fs::path& file) {
  try {
    return read_file_or_throw(file, 4 * mib);
  } catch (const std::system_error& error) {
    std::string cause = error.code().message();
    if (error.code() == std::errc::is_a_directory) cause = "it is a folder";
    if (error.code() == std::errc::file_too_large) cause = "it is larger than 4 MiB; a model file goes with --model";
    throw ConfigError(fmt::format("{}: cannot read the config file: {}", file.string(), cause));
  }
}

// A pipe, such as /dev/stdin, has no folder worth the name.
fs::path folder_of(const fs::path& file) {
  std::error_code ignored;
  return fs::is_other(file, ignored) || file == "/dev/stdin" ? fs::current_path() : fs::absolute(file).parent_path();
}

}  // namespace

std::optional<std::string> process_env(const std::string& name) {
  const char* value = std::getenv(name.c_str());
  return value != nullptr ? std::optional<std::string>(value) : std::nullopt;
}

Config load(const fs::path& file, EngineNames engines, const Inspector& inspect) {
  return parse(read_config(file), file, process_env, engines, inspect);
}

Config parse(std::string_view yaml, const fs::path& name, const EnvLookup& env, EngineNames engines,
             const Inspector& inspect) {
  Source source{name.string(), folder_of(name), env, engines};
  Config config;
  config.data_dir = source.folder / config.data_dir;
  const Value document = parse_document(yaml, source);
  document.attempt([&] { read_settings(document, config); });
  for (const Finding& finding : validate(config)) source.note(finding);
  for (const Finding& finding : inspect ? inspect(config) : std::vector<Finding>()) source.note(finding);
  if (!source.errors.empty()) throw ConfigError(fmt::to_string(fmt::join(source.errors, "\n")));
  return config;
}

void finish(Config& config) {
  if (const std::vector<Finding> findings = validate(config); !findings.empty()) throw ConfigError(describe(findings));
}

std::string describe(const std::vector<Finding>& findings) {
  std::string text;
  for (const auto& [path, cause] : findings) text += fmt::format("{}{}: {}", text.empty() ? "" : "\n", path, cause);
  return text;
}

}  // namespace warmline::config
