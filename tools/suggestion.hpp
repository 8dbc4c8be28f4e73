#pragma once

#include <string>
#include <vector>

namespace warmline::cli {

struct CommandNames {
  std::string name;
  std::vector<std::string> flags;  // with their two dashes
  std::vector<CommandNames> commands;
};

// For a command line that was refused: names the word that is no command or no flag, and
// says what may have been meant. Empty if the fault is another.
[[nodiscard]] std::string find_mistyped(const CommandNames& program, const std::vector<std::string>& words);

}  // namespace warmline::cli
