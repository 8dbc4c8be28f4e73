#include "transcript/keys/ready_rules.hpp"

#include <algorithm>

namespace warmline {
namespace {

constexpr std::string_view old_date = "The model goes on reading the date and time at which the conversation began.";
constexpr std::string_view sampled_calls =
    "The model reads its own tool calls as it wrote them, even where the client or a user has corrected them.";

constexpr auto all_ready_rules = std::to_array<ReadyRules>({
    {.name = "claude-code", .signs = {"claude-cli"}, .tidied_calls = true, .effect = sampled_calls},
    {.name = "continue",
     .signs = {R"(<context name="gitStatus">)"},
     .volatile_system = R"((?s)<context name="gitStatus">.*?</context>)",
     .date_lines = true,
     .effect = "The model goes on reading the git status and the date with which the conversation began."},
    // On a resume it writes its first reminders anew, and moves the one with the date to its newest message.
    {.name = "qwen-code",
     .signs = {"QwenCode", "git: Current branch: "},
     .volatile_system = "(?m)^git: .*",
     .moving_reminder = "(?s)<system-reminder>.*?</system-reminder>",
     .effect = "The model goes on reading the git status, the list of files and the other reminders with which the "
               "conversation began."},
    {.name = "dates", .date_lines = true, .effect = old_date},
    {.name = "opencode", .date_lines = true, .effect = old_date},
    {.name = "pi", .date_lines = true, .effect = old_date},
    {.name = "tidied-calls", .tidied_calls = true, .effect = sampled_calls},
});

}  // namespace

std::span<const ReadyRules> ready_rules() { return all_ready_rules; }

const ReadyRules* ready_rules_named(std::string_view name) {
  const auto* const found = std::ranges::find(all_ready_rules, name, &ReadyRules::name);
  return found == all_ready_rules.end() ? nullptr : found;
}

}  // namespace warmline
