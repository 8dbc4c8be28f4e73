#include "transcript/keys/drift_rules.hpp"

#include <algorithm>
#include <stdexcept>

#include <re2/re2.h>

#include "transcript/json/text.hpp"

namespace warmline {
namespace {

// A match brings the whitespace that sets it off, and takes that along when it moves or goes.
std::shared_ptr<const re2::RE2> compile_with_spacing(const std::string& pattern) {
  const std::string spaced = "\\A(?:(?:" + pattern + ")\\s*)+|\\s*(?:" + pattern + ")";
  auto compiled = std::make_shared<const re2::RE2>(spaced, re2::RE2::Quiet);
  if (!compiled->ok()) throw std::invalid_argument("the pattern '" + pattern + "' is invalid: " + compiled->error());
  return compiled;
}

}  // namespace

const std::string_view date_line_pattern =
    R"((?im)(?:\b(?:today's date|today|(?:the )?current (?:date and time|date|time))(?: is:?|:)|^[ \t]*(?:date|time):?))"
    R"([ \t]+(?:\d|(?:mon|tue|wed|thu|fri|sat|sun|jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\b))"
    R"((?:[ ,:/+.T-]*(?:\d+(?:st|nd|rd|th|Z)?|[ap]m\b|utc\b|gmt\b|at\b|)"
    R"((?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\b))+)";

DriftRules::DriftRules(const std::vector<std::string>& volatile_system,
                       const std::vector<std::string>& moving_reminders, bool tidied_calls)
    : tidied_calls_(tidied_calls) {
  for (const std::string& pattern : volatile_system) volatile_system_.push_back(compile_with_spacing(pattern));
  for (const std::string& pattern : moving_reminders) moving_reminders_.push_back(compile_with_spacing(pattern));
}

bool DriftRules::covers(Role role) const {
  return role != Role::assistant && (!moving_reminders_.empty() || (role == Role::system && !volatile_system_.empty()));
}

std::optional<std::string> DriftRules::mask(Role role, std::string_view escaped) const {
  if (!covers(role)) return std::nullopt;
  std::string text = json::unescape(escaped);
  int matches = 0;
  for (const auto& pattern : moving_reminders_) matches += re2::RE2::GlobalReplace(&text, *pattern, "");
  if (role == Role::system) {
    for (const auto& pattern : volatile_system_) matches += re2::RE2::GlobalReplace(&text, *pattern, "");
  }
  return matches == 0 ? std::nullopt : std::optional(json::escape(text));
}

std::string DriftRules::reminders(std::size_t rule, std::string_view escaped) const {
  const std::string text = json::unescape(escaped);
  std::string found;
  re2::StringPiece match;
  for (std::size_t from = 0; from < text.size();) {
    if (!moving_reminders_[rule]->Match(text, from, text.size(), re2::RE2::UNANCHORED, &match, 1)) break;
    found += json::trim(json::escape({match.data(), match.size()}));
    from = static_cast<std::size_t>(match.data() - text.data()) + std::max<std::size_t>(match.size(), 1);
  }
  return found;
}

std::string DriftRules::without_reminders(std::size_t rule, std::string_view escaped) const {
  std::string text = json::unescape(escaped);
  re2::RE2::GlobalReplace(&text, *moving_reminders_[rule], "");
  return json::escape(text);
}

}  // namespace warmline
