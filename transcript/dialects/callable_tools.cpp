#include "transcript/dialects/callable_tools.hpp"

#include <set>

#include "transcript/json/writer.hpp"

namespace warmline {
namespace {

std::string_view name_of(json::Value tool) { return tool["function"]["name"].escaped(); }

std::set<std::string_view> chosen_names(json::Value choice) {
  std::set<std::string_view> names;
  if (choice["function"]) names.insert(name_of(choice));
  for (const json::Value tool : choice["allowed_tools"]["tools"]) names.insert(name_of(tool));
  return names;
}

}  // namespace

std::string kwargs_showing_tools(json::Value chat_body) {
  const json::Value given = chat_body["chat_template_kwargs"];
  const json::Value shown = chat_body["tools"];
  json::Object kwargs(given, {});
  if (given["tools"].kind() == json::Kind::missing) kwargs.raw("tools", shown ? shown.raw() : "[]");
  return kwargs.str();
}

std::optional<std::string> with_callable_tools(json::Value chat_body, std::string_view loaded_tools) {
  const json::Value choice = chat_body["tool_choice"];
  const std::set<std::string_view> chosen = chosen_names(choice);
  if (chosen.empty() && loaded_tools.empty()) return std::nullopt;

  const json::Value shown = chat_body["tools"];
  const json::Outline loaded = loaded_tools.empty() ? json::Outline() : json::Outline(loaded_tools);
  json::Array callable;
  std::set<std::string_view> taken;
  for (const json::Value list : {loaded.root(), shown}) {
    for (const json::Value tool : list) {
      const bool allowed = chosen.empty() || chosen.contains(name_of(tool));
      if (allowed && taken.insert(name_of(tool)).second) callable.raw(tool.raw());
    }
  }
  if (callable.empty()) return std::nullopt;

  json::Object body(chat_body, {"tools", "tool_choice", "chat_template_kwargs"});
  body.raw("tools", callable.str()).raw("chat_template_kwargs", kwargs_showing_tools(chat_body));
  if (chosen.empty()) return body.copy("tool_choice", choice).str();
  return body.escaped("tool_choice", choice["allowed_tools"]["mode"].escaped() == "auto" ? "auto" : "required").str();
}

std::string allowed_tools(json::Value chat_body) {
  const std::set<std::string_view> chosen = chosen_names(chat_body["tool_choice"]);
  json::Array allowed;
  for (const json::Value tool : chat_body["tools"]) {
    if (chosen.contains(name_of(tool))) allowed.raw(tool.raw());
  }
  return allowed.str();
}

}  // namespace warmline
