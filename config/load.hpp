#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "config/config.hpp"

// Every function here throws ConfigError on bad input.
namespace warmline::config {

// what() has a line for each error: "file:line: cause", or the cause alone where there is no file. It never holds an
// API key.
struct ConfigError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

using EnvLookup = std::function<std::optional<std::string>(const std::string& name)>;
[[nodiscard]] std::optional<std::string> process_env(const std::string& name);

// What a worker's `engine` may be. With none, any name passes.
using EngineNames = std::span<const std::string_view>;

// What is wrong with the setting at a path such as "models[0].name".
struct Finding {
  std::string path;
  std::string cause;
};
// Finds further errors, such as missing files. An inspector is also given configs that have other errors.
using Inspector = std::function<std::vector<Finding>(const Config&)>;

// Both return a finished Config with absolute paths. `name` labels errors, and its folder anchors relative paths.
[[nodiscard]] Config load(const std::filesystem::path& file, EngineNames engines = {}, const Inspector& inspect = {});
[[nodiscard]] Config parse(std::string_view yaml, const std::filesystem::path& name = "config",
                           const EnvLookup& env = process_env, EngineNames engines = {}, const Inspector& inspect = {});

[[nodiscard]] std::string parse_engine(std::string_view text, EngineNames engines);
[[nodiscard]] Url parse_url(std::string_view text);

// "redis://[[user:]password@]host[:port][/database]", or the same with valkey://. An s after either asks for TLS.
[[nodiscard]] Valkey parse_valkey(std::string_view text);

// "host:port", "[::1]:port", or a port alone, which means loopback. Port 0 is allowed.
[[nodiscard]] Address parse_address(std::string_view text);

// Fills in derived defaults and validates. Calling it again changes nothing.
void finish(Config& config);

// A line for each finding, as "path: cause".
[[nodiscard]] std::string describe(const std::vector<Finding>& findings);

}  // namespace warmline::config
