#pragma once

#include <string>
#include <vector>

#include "tools/import/commands.hpp"
#include "tools/import/tree.hpp"

// Turns llama-swap's rules for which models run together into warmline's groups.
namespace warmline::cli::importing {

inline constexpr std::size_t most_models = 512;

struct SwapGroup {
  std::string name;  // empty: the models in no group
  std::vector<std::string> members;
  std::size_t max_models = 1;
  bool is_persistent = false;
  bool is_exclusive = false;
  bool can_be_evicted = false;  // by another group's model

  [[nodiscard]] bool never_unloads() const { return !can_be_evicted && members.size() <= max_models; }
};

// `file` has its macros expanded, and `ids` are the at most `most_models` that warmline launches. Each is in one of the
// groups, of which none is empty. Throws config::ConfigError for a malformed matrix.
[[nodiscard]] std::vector<SwapGroup> translate_groups(const Tree& file, const std::vector<std::string>& ids,
                                                      Notes& notes);

}  // namespace warmline::cli::importing
