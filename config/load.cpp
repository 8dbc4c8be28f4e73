#include "config/load.hpp"

#include <cerrno>
#include <cstdlib>
#include <fstream>
#include <system_error>

#include <fmt/format.h>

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

Config load(const fs::path& file, EngineNames engines) { return parse(read_file(file), file, process_env, engines); }

Config parse(std::string_view yaml, const fs::path& name, const EnvLookup& env, EngineNames engines) {
  Source source{name.string(), folder_of(name), env, engines, {}};
  Config config;
  config.data_dir = source.folder / config.data_dir;
  read_settings(parse_document(yaml, source), config);
  try {
    finish(config);
  } catch (const InvalidSetting& error) {
    source.fail_at(error.path, error.cause);
  }
  return config;
}

}  // namespace warmline::config
