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
  // A pattern that fits one edit by chance would hide real ones, so it has to be seen at work more than once.
  [[nodiscard]] std::size_t least_turns() const { return pattern.empty() ? 1 : 2; }
};

// From a miss's reason and its excerpt. Nothing if no rule would hide that difference.
std::optional<DriftAdvice> advise_on_drift(std::string_view reason, json::Value excerpt);

}  // namespace warmline::cli
