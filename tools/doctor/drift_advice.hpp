#pragma once

#include <optional>
#include <string>

#include "transcript/json/outline.hpp"

namespace warmline::cli {

// A key of a model's `drift` section that would have kept a turn cached.
struct DriftAdvice {
  std::string key;
  std::string pattern;  // empty: the key is a switch

  // What the model would read differently.
  [[nodiscard]] std::string effect() const;
  // One edit, even in many conversations, may well be meant. So a rule is advised only once it fits several occasions:
  // a value that has changed again, or a block or a call that has changed at another place of a history.
  [[nodiscard]] std::string_view occasion_of(json::Value turn) const {
    return key == "volatile_system" ? turn["excerpt"]["later"].raw() : turn["miss_message"].raw();
  }
  [[nodiscard]] std::size_t least_occasions() const { return key == "date_lines" ? 1 : 2; }
};

// From a miss's reason and its excerpt. Nothing if no rule would hide that difference.
std::optional<DriftAdvice> advise_on_drift(std::string_view reason, json::Value excerpt);

}  // namespace warmline::cli
