#include "tools/import/llama_swap.hpp"

#include <algorithm>
#include <cstdio>
#include <system_error>

#include <fmt/format.h>

#include "base/files.hpp"
#include "config/load.hpp"
#include "tools/format.hpp"
#include "tools/import/translation.hpp"

namespace warmline::cli {
namespace {

constexpr std::size_t largest_swap_file = 4 * config::mib;

// warmline's own models are a list.
bool is_of_llama_swap(const importing::Tree& file) {
  const auto has_command = [](const importing::Tree& model) { return !model["cmd"].is_null(); };
  return file["peers"].is_map() ||
         (file["models"].is_map() && std::ranges::any_of(file["models"].children, has_command));
}

}  // namespace

Imported import_llama_swap(std::string_view yaml, const std::string& name) {
  const importing::Tree file = importing::read_tree(yaml, name);
  try {
    if (file["models"].is_list()) throw config::ConfigError("its models are a list, so it is no llama-swap config");
    if (!is_of_llama_swap(file)) throw config::ConfigError("it is no llama-swap config: no model in it has a cmd");
    return importing::translate(file);
  } catch (const config::ConfigError& error) {
    throw config::ConfigError(fmt::format("{}: {}", name, error.what()));
  }
}

bool is_llama_swap_config(const std::filesystem::path& file) {
  try {
    return std::filesystem::is_regular_file(file) &&
           is_of_llama_swap(importing::read_tree(read_file_or_throw(file, largest_swap_file), file.string()));
  } catch (const std::runtime_error&) {
    return false;
  }
}

void run_import(const std::filesystem::path& file) {
  Imported imported;
  try {
    imported = import_llama_swap(read_file_or_throw(file, largest_swap_file), file.string());
  } catch (const std::system_error& error) {
    throw config::ConfigError(fmt::format("{}: cannot read the file: {}", file.string(), error.code().message()));
  } catch (const config::ConfigError& error) {
    throw config::ConfigError(printable(error.what()));
  }
  if (std::fputs(imported.yaml.c_str(), stdout) < 0 || std::fflush(stdout) != 0)
    throw std::system_error(errno, std::generic_category(), "cannot write the config");
  for (const std::string& note : imported.notes) fmt::print(stderr, "- {}\n", printable(note));
  fmt::print(stderr, "Imported {} model{}. Run warmline check on the new file, to see that their files are found.\n",
             imported.models, imported.models == 1 ? "" : "s");
}

}  // namespace warmline::cli
