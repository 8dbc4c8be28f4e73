#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "transcript/json/outline.hpp"

// What a model's and a preset's `set`, `default` and `cap` make of a request, in the names of a chat completion.
namespace warmline {

// Each is the text of a JSON object, or empty.
struct FieldRules {
  std::string_view set;
  std::string_view defaults;
  std::string_view caps;

  [[nodiscard]] bool empty() const { return set.empty() && defaults.empty() && caps.empty(); }
};

// The body as it is to be served. Nothing if it stays as it is. Objects merge, and a rule also holds for the other
// names of its member, such as `n_predict` for `max_tokens`. Where both have a rule for a member, the preset's counts.
//
// `thinking_budget` is a budget that travels beside the body, and is updated. If it is null, the body keeps the budget.
std::optional<std::string> with_fields(json::Value body, FieldRules model, FieldRules preset,
                                       std::optional<std::size_t>* thinking_budget = nullptr);

// Whether the member counts tokens or choices, and so takes only a whole number.
bool takes_whole_number(std::string_view member);

}  // namespace warmline
