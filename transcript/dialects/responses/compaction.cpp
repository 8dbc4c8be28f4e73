#include "transcript/dialects/responses/compaction.hpp"

#include <algorithm>
#include <ranges>

#include "transcript/json/writer.hpp"

namespace warmline::translation {
namespace {

// Clients keep these items on their disks, so every later release has to read this form.
constexpr std::string_view summary_mark = "warmline.summary.1:";
constexpr std::size_t most_kept_question_bytes = std::size_t{32} << 10U;
// The user's messages may be what has filled the context.
constexpr std::size_t kept_question_share = 4;

bool is_standing_item(json::Value item) {
  const std::string_view role = item["role"].escaped();
  const std::string_view type = item["type"].escaped();
  return role == "system" || role == "developer" || type == "additional_tools" || type == "configuration_update";
}

}  // namespace

std::string compaction_item(std::string_view id, std::string_view summary) {
  json::Object item;
  item.escaped("id", id).escaped("type", "compaction");
  return item.escaped("encrypted_content", std::string(summary_mark).append(summary)).str();
}

std::optional<std::string_view> summary_in(json::Value item) {
  if (item["type"].escaped().find("compaction") == std::string_view::npos) return std::nullopt;
  const std::string_view content = item["encrypted_content"].escaped();
  return content.starts_with(summary_mark) ? std::optional(content.substr(summary_mark.size())) : std::nullopt;
}

std::vector<json::Value> kept_by_compaction(std::span<const json::Value> items) {
  std::size_t bytes = 0;
  for (const json::Value item : items) bytes += is_standing_item(item) ? 0 : item.raw().size();
  std::size_t room = std::min(most_kept_question_bytes, bytes / kept_question_share);
  std::vector<json::Value> kept;
  for (const json::Value item : std::views::reverse(items)) {
    const std::size_t size = item["content"].raw().size();
    const bool is_question = item["role"].escaped() == "user";
    const bool fits = is_question && size <= room;
    // An older message must not outlast a newer one, which may have taken it back.
    if (is_question) room = fits ? room - size : 0;
    if (fits || is_standing_item(item)) kept.push_back(item);
  }
  std::ranges::reverse(kept);
  return kept;
}

CompactedItems::CompactedItems(std::span<const json::Value> earlier, json::Value input) {
  std::vector<json::Value> all(earlier.begin(), earlier.end());
  for (const json::Value item : input) all.push_back(item);
  // Only the latest summary counts, since it covers the earlier ones.
  for (std::size_t at = all.size(); at-- > 1;) {
    if (!is_compaction_trigger(all[at - 1]) || !summary_in(all[at])) continue;
    const std::span covered = std::span(all).first(at - 1);
    for (const json::Value item : covered) items_.insert(item.raw().data());
    for (const json::Value item : kept_by_compaction(covered)) items_.erase(item.raw().data());
    return;
  }
}

}  // namespace warmline::translation
