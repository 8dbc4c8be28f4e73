#pragma once

#include <optional>
#include <span>
#include <string>

#include "transcript/json/outline.hpp"

namespace warmline {

// The query of a Responses `input_items` request, as it was given.
struct ItemQuery {
  std::optional<std::string> after;
  std::optional<std::string> limit;
  std::optional<std::string> order;
};

// One page of `items`, which come oldest first. An item without an id is named by its place. Throws Error (400).
std::string list_input_items(std::span<const json::Value> items, const ItemQuery& query);

}  // namespace warmline
