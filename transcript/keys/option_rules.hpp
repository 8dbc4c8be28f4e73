#pragma once

#include <array>
#include <map>
#include <set>
#include <string>
#include <string_view>

#include "transcript/json/outline.hpp"
#include "transcript/keys/key.hpp"

namespace warmline {

inline constexpr std::array<std::string_view, 7> effort_levels{"none", "minimal", "low", "medium",
                                                               "high", "xhigh",   "max"};

// What an engine and its template make of a request's template options. By default nothing is known: every option is
// sent as it came, and may change the prompt.
struct OptionRules {
  std::set<std::string, std::less<>> ignored;         // request fields that change no prompt
  std::set<std::string, std::less<>> ignored_kwargs;  // the same, among the members of chat_template_kwargs
  // Each effort that the template takes, with the lowest one that gives the same prompt. That is empty if a request
  // with no effort gives it too.
  std::map<std::string, std::string, std::less<>> efforts;
  bool prints_any_effort = false;  // the template takes every level, so `efforts` says nothing about the model

  // The effort to send: the one asked for, unless the template refuses it. Then the nearest, the higher of two.
  [[nodiscard]] std::string_view effort_to_send(std::string_view asked) const;
  // Whether the template was written with this level in mind.
  [[nodiscard]] bool knows_effort(std::string_view level) const;
  // Equal for requests whose options give the same prompt.
  [[nodiscard]] Key digest(json::Value request, const Hasher& hasher) const;

  bool operator==(const OptionRules&) const = default;
};

// A request's template options, as a JSON object.
std::string options_of(json::Value request);
// The request with these options in place of its own, and with no messages. It continues no message.
std::string with_options(json::Value request, json::Value options);

}  // namespace warmline
