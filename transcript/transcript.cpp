#include "transcript/transcript.hpp"

#include <fmt/format.h>

#include "base/error.hpp"
#include "transcript/json/text.hpp"
#include "transcript/json/writer.hpp"

namespace warmline {
namespace {

// Claude Code opens its system prompt with this line, whose tail changes between requests.
constexpr std::string_view billing_prefix = "x-anthropic-billing-header:";

Role role_named(std::string_view name) {
  if (name == "user") return Role::user;
  if (name == "assistant") return Role::assistant;
  if (name == "tool") return Role::tool;
  return name == "system" || name == "developer" ? Role::system : Role::other;
}

}  // namespace

json::Value part_text(json::Value part) {
  if (part.is_string()) return part;
  return part["type"].escaped() == "text" && part["text"].is_string() ? part["text"] : json::Value();
}

Message read_message(json::Value value, std::size_t index) {
  const auto bad = [&](std::string_view member, const char* complaint) {
    return bad_field(fmt::format("messages[{}]{}", index, member), complaint);
  };
  if (!value.is_object()) throw bad("", "must be an object");
  json::Value role;
  Message message{.value = value};
  for (const json::Value member : value) {
    if (member.name() == "role") role = member;
    if (member.name() == "content") message.content = member;
    if (member.name() == "tool_calls") message.calls = member;
  }
  message.role = role_named(role.escaped());
  if (role.escaped().empty()) throw bad(".role", "must be a string such as \"user\"");
  if (message.content && !message.content.is_string() && !message.content.is_array()) {
    throw bad(".content", "must be a string or a list of parts");
  }
  if (message.calls && !message.calls.is_array()) throw bad(".tool_calls", "must be a list");
  for (const json::Value call : message.calls) {
    if (!call.is_object()) throw bad(".tool_calls", "must hold objects");
  }
  return message;
}

Transcript::Transcript(json::Value request, std::size_t max_messages) : request_(request), tools_(request["tools"]) {
  const json::Value list = request["messages"];
  if (!list) throw bad_field("messages", "is required");
  if (!list.is_array() || list.empty()) throw bad_field("messages", "must be a list of at least one message");
  const std::size_t count = list.size();
  if (count > max_messages) {
    throw bad_field("messages", fmt::format("has {} entries, and the limit is {}", count, max_messages));
  }
  if (tools_ && !tools_.is_array()) throw bad_field("tools", "must be a list");
  messages_.reserve(count);
  for (const json::Value value : list) messages_.push_back(read_message(value, messages_.size()));
  drop_billing_line();
}

void Transcript::drop_billing_line() {
  Message& first = messages_.front();
  const json::Value opening = first.content.is_array() ? part_text(first.content.first()) : first.content;
  if (first.role != Role::system || !opening.escaped().starts_with(billing_prefix)) return;
  std::string_view rest = opening.escaped();
  json::take_line(rest);
  std::string content = json::quote_escaped(rest);
  if (first.content.is_array() && first.content.size() > 1) {
    json::Array parts;
    if (!rest.empty()) parts.add(json::Object().text("type", "text").raw("text", content));
    for (auto part = ++first.content.begin(); part != first.content.end(); ++part) parts.raw((*part).raw());
    content = parts.str();
  }
  first_text_ = json::Object(first.value, {"content"}).raw("content", content).str();
  first_ = json::Outline(first_text_);
  first = read_message(first_.root());
  first.in_request = false;
}

}  // namespace warmline
