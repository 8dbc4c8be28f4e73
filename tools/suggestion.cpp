#include "tools/suggestion.hpp"

#include <algorithm>
#include <map>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/ascii.hpp"

namespace warmline::cli {
namespace {

constexpr std::size_t longest_typed = 64;

// Empty if none is close.
std::string nearest_name(const std::string& word, const std::vector<std::string>& names) {
  const std::string typed = lowercase(word);
  const std::size_t letters = typed.size() - std::min(typed.find_first_not_of('-'), typed.size());
  const auto distance = [&](const std::string& name) -> std::size_t {
    const bool is_cut_or_mixed_up =
        (letters >= 3 && name.starts_with(typed)) || std::ranges::is_permutation(typed, name);
    return std::min(edit_distance(typed, name), is_cut_or_mixed_up ? 1 : longest_typed);
  };
  const auto nearest = std::ranges::min_element(names, {}, distance);
  return nearest != names.end() && distance(*nearest) <= (letters + 1) / 3 ? *nearest : "";
}

std::vector<std::string> command_names(const CommandNames& parent) {
  std::vector<std::string> names;
  names.reserve(parent.commands.size());
  for (const CommandNames& command : parent.commands) names.push_back(command.name);
  return names;
}

// Whole commands, such as "warmline models ls".
std::vector<std::string> commands_meant(const CommandNames& parent, const std::string& path, const std::string& word) {
  // What other programs call them.
  static const std::map<std::string, std::string> usual{{"list", "ls"},     {"ps", "ls"},       {"start", "serve"},
                                                        {"run", "serve"},   {"stop", "unload"}, {"rm", "remove"},
                                                        {"clear", "purge"}, {"help", "--help"}};
  const std::string wanted = usual.contains(word) ? usual.at(word) : word;
  if (wanted == "--help") return {path + " --help"};
  std::vector<std::string> meant;
  for (const CommandNames& command : parent.commands) {
    if (std::ranges::count(command.commands, wanted, &CommandNames::name) > 0)
      meant.push_back(fmt::format("{} {} {}", path, command.name, wanted));
  }
  const std::string nearest = nearest_name(wanted, command_names(parent));
  return meant.empty() && !nearest.empty() ? std::vector{path + " " + nearest} : meant;
}

std::string no_such_command(const CommandNames& parent, const std::string& path, const std::string& word) {
  const std::vector<std::string> meant = commands_meant(parent, path, word);
  return fmt::format("{} has no command '{}'. {}", path, word,
                     meant.empty() ? fmt::format("It has: {}.", fmt::join(command_names(parent), ", "))
                                   : fmt::format("Did you mean '{}'?", fmt::join(meant, "' or '")));
}

}  // namespace

std::string find_mistyped(const CommandNames& program, const std::vector<std::string>& words) {
  const CommandNames* command = &program;
  std::string path = program.name;
  for (const std::string& whole : words) {
    const std::string word = whole.substr(0, std::min(whole.find('='), longest_typed));
    if (word == "--" || (word.starts_with('-') && !command->commands.empty())) break;
    if (!command->commands.empty()) {
      const auto inner = std::ranges::find(command->commands, word, &CommandNames::name);
      if (inner == command->commands.end()) return no_such_command(*command, path, word);
      command = &*inner;
      path += " " + word;
    } else if (word.starts_with("--") && std::ranges::count(command->flags, word) == 0) {
      if (const std::string meant = nearest_name(word, command->flags); !meant.empty())
        return fmt::format("{} has no flag '{}'. Did you mean '{}'?", path, word, meant);
      return fmt::format("{0} has no flag '{1}'. See '{0} --help'.", path, word);
    }
  }
  return {};
}

}  // namespace warmline::cli
