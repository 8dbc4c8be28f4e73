#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "transcript/transcript.hpp"

namespace re2 {
class RE2;
}

namespace warmline {

// The lines in which agents and chat UIs tell the model the date or the time.
extern const std::string_view date_line_pattern;

// The operator's rules for drift that changes what the model reads. Text that a pattern matches is left out of the
// key, so the worker keeps getting it as it was first served. Thread-safe.
class DriftRules {
 public:
  DriftRules() = default;
  // Throws std::invalid_argument for a pattern that RE2 refuses.
  DriftRules(const std::vector<std::string>& volatile_system, const std::vector<std::string>& moving_reminders,
             bool tidied_calls);

  [[nodiscard]] bool covers(Role role) const;
  // The escaped text without its matches, or nothing if it has none.
  [[nodiscard]] std::optional<std::string> mask(Role role, std::string_view escaped) const;
  [[nodiscard]] bool has_volatile_system() const { return !volatile_system_.empty(); }
  [[nodiscard]] std::size_t reminder_rules() const { return moving_reminders_.size(); }
  // What one reminder rule matches in an escaped text, and the text without those matches.
  [[nodiscard]] std::string reminders(std::size_t rule, std::string_view escaped) const;
  [[nodiscard]] std::string without_reminders(std::size_t rule, std::string_view escaped) const;
  [[nodiscard]] bool tidied_calls() const { return tidied_calls_; }

 private:
  using Patterns = std::vector<std::shared_ptr<const re2::RE2>>;
  Patterns volatile_system_;
  Patterns moving_reminders_;
  bool tidied_calls_ = false;
};

}  // namespace warmline
