#include "transcript/worker_body.hpp"

#include <algorithm>

#include "transcript/dialects/responses/warm_up.hpp"
#include "transcript/json/text.hpp"
#include "transcript/json/writer.hpp"
#include "transcript/transcript.hpp"

namespace warmline {
namespace {

bool is_owned(std::string_view name) {
  return name == "id_slot" || name == "cache_salt" || name == begun_field || name == names_stop_field ||
         name == warm_up_field;
}

void add_list(Rope& out, std::span<const std::string_view> runs) {
  for (std::size_t i = 0; i < runs.size(); ++i) out.copy(i == 0 ? "[" : ",").refer(runs[i]);
  out.copy("]");
}

std::string joined_content(std::span<const Message> messages) {
  std::string text;
  json::Array parts;
  bool only_text = true;
  const auto add = [&](json::Value part) {
    const json::Value piece = part_text(part);
    only_text = only_text && piece;
    text.append(text.empty() ? "" : "\\n\\n").append(piece.escaped());
    piece ? parts.add(json::Object().text("type", "text").raw("text", piece.raw())) : parts.raw(part.raw());
  };
  for (const Message& message : messages) {
    if (message.content.is_string()) add(message.content);
    for (const json::Value part : message.content) add(part);
  }
  return only_text ? json::quote_escaped(text) : parts.str();
}

}  // namespace

void BodyEdits::keep(std::string_view name) {
  std::erase_if(fields, [&](const auto& field) { return field.first == name; });
}

void BodyEdits::set(std::string_view name, std::string json) {
  keep(name);
  fields.emplace_back(name, std::move(json));
}

void BodyEdits::continue_last_message() {
  set("continue_final_message", "true");
  set("add_generation_prompt", "false");
}

void BodyEdits::fit_effort(json::Value request, const OptionRules& rules) {
  const std::string_view asked = request["reasoning_effort"].escaped();
  const std::string_view taken = rules.effort_to_send(asked);
  if (taken != asked) set("reasoning_effort", json::quote_escaped(taken));
}

Rope worker_body(json::Value request, const BodyEdits& edits) {
  Rope out;
  const char* separator = "{\"";
  const auto open = [&](std::string_view name) -> Rope& {
    return out.copy(std::exchange(separator, ",\"")).copy(name).copy("\":");
  };
  for (const json::Value member : request) {
    const std::string_view name = member.name();
    const auto is_edit = [&](const auto& field) { return field.first == name; };
    if (is_owned(name) || std::ranges::any_of(edits.fields, is_edit)) continue;
    if (name == "messages" && !edits.messages.empty()) {
      add_list(open(name), edits.messages);
    } else {
      open(name).refer(name == "tools" && !edits.tools.empty() ? edits.tools : member.raw());
    }
  }
  for (const auto& [name, value] : edits.fields) {
    if (!value.empty()) open(name).copy(value);
  }
  out.copy(out.size() == 0 ? "{}" : "}");
  return out;
}

std::string fold_system_messages(std::span<const std::string_view> runs) {
  Rope list;
  add_list(list, runs);
  const std::string text = list.str();
  const json::Outline outline(text);
  std::vector<Message> messages;
  for (const json::Value value : outline.root()) messages.push_back(read_message(value));

  json::Array out;
  const auto role_at = [&](std::size_t at) { return at < messages.size() ? messages[at].role : Role::other; };
  for (std::size_t first = 0, end = 0; first < messages.size(); first = end) {
    std::size_t host = first;
    while (first != 0 && role_at(host) == Role::system) ++host;
    if (host != first && role_at(host) != Role::user) --host;
    end = host + 1;
    while (role_at(host) != Role::assistant && role_at(end) == Role::system) ++end;
    const bool stranded = first != 0 && role_at(host) == Role::system;
    if (end == first + 1 && !stranded) {
      out.raw(messages[first].value.raw());
      continue;
    }
    json::Object folded =
        stranded ? json::Object().text("role", "user") : json::Object(messages[host].value, {"content"});
    out.add(folded.raw("content", joined_content(std::span(messages).subspan(first, end - first))));
  }
  return out.elements();
}

}  // namespace warmline
