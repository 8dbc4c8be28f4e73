#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace warmline::config {

// For a path segment or a query value.
std::string percent_encoded(std::string_view text);
// A text with a malformed escape is taken to be plain.
std::string percent_decoded(std::string_view text);

struct QueryParameter {
  std::string name;
  std::optional<std::string> value;
  bool operator==(const QueryParameter&) const = default;
};

// The decoded parameters of a request's target. A query that cannot be read is one parameter without a value.
std::vector<QueryParameter> query_of(std::string_view target);

}  // namespace warmline::config
