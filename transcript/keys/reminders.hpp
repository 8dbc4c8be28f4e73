#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "transcript/keys/drift_rules.hpp"

namespace warmline {

// A reminder that moves stays where it was first served, so the model need not read an unchanged one again. This
// follows one conversation's links, whose messages are given without brackets.
class Reminders {
 public:
  using Served = std::function<std::string_view(std::size_t link)>;

  Reminders(const DriftRules& rules, Served served)
      : rules_(rules), served_(std::move(served)), latest_(rules.reminder_rules()) {}

  // A link's messages without what a rule matches, where the model last read just that for the rule. Nothing if they
  // stay as they are. Links must be asked about in their order.
  [[nodiscard]] std::optional<std::string> without_repeats(std::size_t link);

 private:
  struct Latest {
    std::size_t before = 0;  // a link
    std::string text;
  };

  const std::string& latest_before(std::size_t link, std::size_t rule);

  const DriftRules& rules_;
  Served served_;
  std::vector<Latest> latest_;  // by rule
};

}  // namespace warmline
