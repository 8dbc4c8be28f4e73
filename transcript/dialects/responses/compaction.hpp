// The items of a compacted conversation: the summary, and the items that stay beside it.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <unordered_set>
#include <vector>

#include "transcript/json/outline.hpp"

// All text here is escaped.
namespace warmline::translation {

inline bool is_compaction_trigger(json::Value item) { return item["type"].escaped() == "compaction_trigger"; }

std::string compaction_item(std::string_view id, std::string_view summary);
// Nothing unless the item is a compaction that warmline wrote.
std::optional<std::string_view> summary_in(json::Value item);

// The instructions and tools among `items`, and as many of the user's latest messages as are sure to leave room.
std::vector<json::Value> kept_by_compaction(std::span<const json::Value> items);

// A chain of responses holds a summary right after the trigger that asked for it, and so does the history of a client
// that only appends. This tells which of the items before such a summary are read no more.
class CompactedItems {
 public:
  CompactedItems(std::span<const json::Value> earlier, json::Value input);
  [[nodiscard]] bool contains(json::Value item) const { return items_.contains(item.raw().data()); }

 private:
  std::unordered_set<const char*> items_;
};

}  // namespace warmline::translation
