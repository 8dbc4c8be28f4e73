#include "config/load.hpp"

#include <cerrno>
#include <cstdlib>
#include <fstream>
#include <system_error>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "config/schema.hpp"
#include "config/validate.hpp"
#include "config/value.hpp"

namespace warmline::config {
namespace {

namespace fs = std::filesystem;

std::string read_file(const fs::path& file) {
  const auto unreadable = [&](std::string_view cause) {
    return ConfigError(fmt::format("{}: cannot read the config file: {}", file.string(), cause));
  };
  std::error_code ignored;
  if (fs::is_directory(file, ignored)) throw unreadable("it is a folder");
  std::ifstream stream(file, std::ios::binary);
  if (!stream) throw unreadable(std::generic_category().message(errno));
  std::string text(4 * mib, '\0');
  stream.read(text.data(), static_cast<std::streamsize>(text.size()));
  if (stream.bad()) throw unreadable("input error");
  if (!stream.eof()) throw unreadable("it is larger than 4 MiB; a model file goes with --model");
  text.resize(static_cast<std::size_t>(stream.gcount()));
  return text;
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
  return parse(read_file(file), file, process_env, engines, inspect);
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
