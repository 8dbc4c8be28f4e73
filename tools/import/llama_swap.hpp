#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

// Turns a llama-swap config into warmline's.
namespace warmline::cli {

struct Imported {
  std::string yaml;  // has the notes as comments
  std::size_t models = 0;
  std::vector<std::string> notes;  // what was left out, or works in another way
};

// Reads neither files nor the environment. `name` labels errors. Throws config::ConfigError.
[[nodiscard]] Imported import_llama_swap(std::string_view yaml, const std::string& name);

// False for a file that cannot be read, and for a pipe.
[[nodiscard]] bool is_llama_swap_config(const std::filesystem::path& file);

// Prints the config to standard output, and the notes to standard error. Throws config::ConfigError.
void run_import(const std::filesystem::path& file);

}  // namespace warmline::cli
