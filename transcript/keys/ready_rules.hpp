#pragma once

#include <array>
#include <span>
#include <string_view>

namespace warmline {

// The drift rules that one name in `drift.agents` stands for.
struct ReadyRules {
  std::string_view name;
  std::array<std::string_view, 2> signs;  // of its client, in the user agent or a message; none: it suits any client
  std::string_view volatile_system;       // a pattern, or empty
  std::string_view moving_reminder;
  bool date_lines = false;
  bool tidied_calls = false;
  std::string_view effect;  // on what the model reads
};

// In the order in which to try them on a miss: those for one client come first.
std::span<const ReadyRules> ready_rules();
// Null if there are none of that name.
const ReadyRules* ready_rules_named(std::string_view name);

}  // namespace warmline
