#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

// What a launched engine must not be told, by any road: its arguments, its config files or its environment.
namespace warmline::workers {

// The place of the last argument that is one of the space-separated `flags`.
[[nodiscard]] std::optional<std::size_t> find_flag(const std::vector<std::string>& args, std::string_view flags);
// The argument after it.
[[nodiscard]] std::optional<std::string> flag_value(const std::vector<std::string>& args, std::string_view flags);

// These throw std::runtime_error for a setting that would break what the proxy relies on. `path` is for the message.
void check_engine_args(const std::vector<std::string>& args);
void check_engine_env(const std::vector<std::string>& env);
void check_engine_config(std::string_view ini, std::string_view path);

// These entries without the ones that would set arguments, and with the user's own config file out of sight.
[[nodiscard]] std::vector<std::string> without_engine_settings(std::vector<std::string> environment);

// Leaves out the flags that are known to change no KV, with their values.
[[nodiscard]] std::vector<std::string> without_harmless_flags(std::span<const std::string> args);

}  // namespace warmline::workers
