#include "proxy/request/prompt_settings.hpp"

#include <algorithm>
#include <array>
#include <ranges>

#include "transcript/json/document.hpp"
#include "transcript/json/writer.hpp"

namespace warmline::proxy {
namespace {

constexpr auto prompt_members =
    std::to_array<std::string_view>({"tools", "reasoning", "parallel_tool_calls", "chat_template_kwargs"});
// Parallel results follow the last question that was served, and each has a key.
constexpr std::size_t most_settings_lookups = 64;

bool is_given(json::Value member) { return member && (!member.is_array() || !member.empty()); }

// A hosted tool is in no prompt, and may hold the credentials for its server.
std::string prompted_tools(json::Value tools) {
  constexpr auto types = std::to_array<std::string_view>({"function", "custom", "namespace", "tool_search"});
  json::Array prompted;
  for (const json::Value tool : tools) {
    if (std::ranges::count(types, tool["type"].escaped()) > 0) prompted.raw(tool.raw());
  }
  return prompted.str();
}

Key settings_text_key(const Hasher& hasher, Key hash) { return Digest(hasher).add("prompt settings").add(hash).key(); }

}  // namespace

// One for each user message and result, over the texts up to there. Clients respell replies, so those are left out.
std::vector<Key> PromptSettings::question_keys(json::Value instructions) const {
  std::vector<Key> keys;
  Key key = Digest(hasher_).add("questions").add(instructions.escaped()).key();
  const auto add = [&](json::Value content) {
    Digest digest(hasher_);
    digest.add(key);
    if (content.is_string()) digest.add(content.escaped());
    for (const json::Value part : content) digest.add(part["text"].escaped());
    keys.push_back(key = digest.key());
  };
  const auto add_item = [&](json::Value item) {
    if (item["role"].escaped() == "user") add(item["content"]);
    if (item["output"]) add(item["output"]);
  };
  for (const json::Value item : earlier_) add_item(item);
  if (request_["input"].is_string()) add(request_["input"]);
  for (const json::Value item : request_["input"]) add_item(item);
  return keys;
}

void PromptSettings::remember() {
  json::Object settings;
  for (const std::string_view name : prompt_members) {
    if (is_given(request_[name]))
      settings.raw(name, name == "tools" ? prompted_tools(request_[name]) : std::string(request_[name].raw()));
  }
  if (request_["client_metadata"]) settings.raw("client_metadata", "{}");  // only its presence counts
  if (settings.members().empty()) return;
  const std::vector<Key> keys = question_keys(request_["instructions"]);
  if (keys.empty()) return;
  const std::string text = settings.str();
  const router::Record record{.spelling = hasher_(text)};
  if (const Key at = settings_text_key(hasher_, record.spelling); !records_.find(at)) {
    records_.put_spelling(at, text);
    records_.put(at, record);
  }
  records_.put(keys.back(), record);
}

std::string PromptSettings::recall(json::Value instructions) {
  const std::vector<Key> keys = question_keys(instructions);
  for (const Key key : keys | std::views::reverse | std::views::take(most_settings_lookups)) {
    const std::optional<router::Record> record = records_.find(key);
    if (!record) continue;
    const auto text =
        records_.checked_spelling(settings_text_key(hasher_, record->spelling), record->spelling, hasher_);
    return text ? *text : "";
  }
  return "";
}

std::optional<std::string> PromptSettings::completed_request() {
  json::Object added;
  const json::Value instructions = request_["instructions"] ? request_["instructions"] : previous_["instructions"];
  if (!request_["instructions"]) added.copy("instructions", instructions);
  const json::Document settings(recall(instructions));
  for (const json::Value member : settings.root()) {
    if (!is_given(request_[member.name()])) added.copy(member.name(), member);
  }
  if (added.members().empty()) return std::nullopt;
  const json::Document additions(added.str());
  for (const json::Value member : request_) {
    if (!additions[member.name()]) added.raw(member.name(), member.raw());
  }
  return added.str();
}

}  // namespace warmline::proxy
