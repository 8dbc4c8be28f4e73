#include "transcript/keys/reminders.hpp"

#include "transcript/json/document.hpp"
#include "transcript/json/text.hpp"
#include "transcript/json/writer.hpp"

namespace warmline {
namespace {

std::string reminders_in(const DriftRules& rules, std::size_t rule, std::string_view messages) {
  const auto list = json::Document::of_elements(messages);
  std::string found;
  for (const json::Value message : list.root()) {
    if (message["role"].escaped() == "assistant") continue;
    found += rules.reminders(rule, message["content"].escaped());
    for (const json::Value part : message["content"]) found += rules.reminders(rule, part_text(part).escaped());
  }
  return found;
}

// Empty if nothing is left of the content.
std::string content_without(const DriftRules& rules, std::size_t rule, json::Value content) {
  if (!content.is_array()) {
    const std::string rest = rules.without_reminders(rule, content.escaped());
    return rest.empty() ? "" : json::quote_escaped(rest);
  }
  json::Array parts;
  for (const json::Value part : content) {
    if (!part_text(part)) {
      parts.raw(part.raw());
    } else if (const std::string rest = content_without(rules, rule, part_text(part)); !rest.empty()) {
      parts.add(json::Object().text("type", "text").raw("text", rest));
    }
  }
  return parts.empty() ? "" : parts.str();
}

std::string messages_without(const DriftRules& rules, std::size_t rule, std::string_view messages) {
  const auto list = json::Document::of_elements(messages);
  json::Array out;
  for (const json::Value message : list.root()) {
    const std::string content = content_without(rules, rule, message["content"]);
    if (!content.empty() || message["role"].escaped() == "tool")
      out.add(json::Object(message, {"content"}).raw("content", content.empty() ? R"("")" : content));
  }
  return out.elements();
}

}  // namespace

const std::string& Reminders::latest_before(std::size_t link, std::size_t rule) {
  Latest& latest = latest_[rule];
  for (std::size_t earlier = link; earlier-- > latest.before;) {
    std::string found = reminders_in(rules_, rule, served_(earlier));
    if (found.empty()) continue;
    latest.text = std::move(found);
    break;
  }
  latest.before = link;
  return latest.text;
}

std::optional<std::string> Reminders::without_repeats(std::size_t link) {
  std::optional<std::string> messages;
  for (std::size_t rule = 0; rule < latest_.size(); ++rule) {
    const std::string_view given = messages ? *messages : served_(link);
    const std::string own = reminders_in(rules_, rule, given);
    if (own.empty() || own != latest_before(link, rule)) continue;
    if (std::string rest = messages_without(rules_, rule, given); !rest.empty()) messages = std::move(rest);
  }
  return messages;
}

}  // namespace warmline
