#include "transcript/dialects/responses/tools.hpp"

#include <algorithm>
#include <utility>

#include "transcript/json/text.hpp"

namespace warmline::translation {
namespace {

// A namespace's name is repeated in the name of each of its tools.
constexpr std::size_t max_group_bytes = 256;

json::Value custom_parameters() {
  static const json::Outline schema(
      R"({"type":"object","properties":{"input":{"type":"string","description":"The tool's raw input."}},)"
      R"("required":["input"]})");
  return schema.root();
}

std::string grammar_note(const Field& format) {
  if (!format || format.type() == "text") return "";
  if (format.type() != "grammar") format["type"].unsupported();
  std::string note = "\\n\\nThe input must match this ";
  return note.append(format["syntax"].string()).append(" grammar:\\n").append(format["definition"].string());
}

bool is_callable(const Field& tool) {
  const std::string_view type = tool.type();
  if (type == "tool_search") return tool["execution"].string_or() == "client";
  // The client runs these, but only their vendor's models know how to call them.
  if (type.ends_with("shell") || type == "apply_patch" || type.starts_with("computer")) tool["type"].unsupported();
  return type == "function" || type == "custom";
}

}  // namespace

std::string flat_name(std::string_view group, std::string_view name) {
  if (group.empty() || group == "functions") return std::string(name);
  return std::string(group).append(group.ends_with("__") ? "" : "__").append(name);
}

void ResponsesToolbox::show(const Field& tools) {
  const std::vector<Entry> entries = flatten(tools);
  const auto search = origins_.find(search_tool_name);
  const bool defer = search != origins_.end() && search->second.kind == ResponsesTool::Kind::search;
  for (const Entry& each : entries) {
    if (!defer || !each.deferred) toolbox_.show(each.function);
  }
}

Content ResponsesToolbox::load(const Field& tools) {
  Content text;
  for (const Entry& each : flatten(tools)) text.text(toolbox_.load(each.function));
  return text;
}

std::vector<ResponsesToolbox::Entry> ResponsesToolbox::flatten(const Field& tools) {
  std::vector<Entry> entries;
  const auto add = [&](const Field& tool, std::string_view group) {
    if (!is_callable(tool)) return toolbox_.leave_out(tool.type());
    entries.push_back(entry(tool, group));
  };
  for (const Field& tool : tools.elements()) {
    if (tool.type() != "namespace") {
      add(tool, {});
      continue;
    }
    const std::string_view group = tool["name"].string();
    if (group.size() > max_group_bytes) tool["name"].refuse("is longer than 256 bytes");
    const std::size_t first = entries.size();
    for (const Field& member : tool["tools"].elements()) {
      if (member.type() == "namespace") member["type"].unsupported();
      add(member, group);
    }
    if (const std::string_view about = tool["description"].string_or(); first < entries.size() && !is_blank(about)) {
      entries[first].function.description.append("\\n\\nAbout the ").append(group).append(" tools: ").append(about);
    }
  }
  return entries;
}

ResponsesToolbox::Entry ResponsesToolbox::entry(const Field& tool, std::string_view group) {
  const bool search = tool.type() == "tool_search";
  ResponsesTool origin{.kind = search ? ResponsesTool::Kind::search : ResponsesTool::Kind::function,
                       .name = std::string(search ? search_tool_name : tool["name"].string()),
                       .group = std::string(search ? "" : group)};
  Function function{.name = flat_name(origin.group, origin.name),
                    .description = std::string(tool["description"].string_or()),
                    .strict = tool["strict"].flag_or(false)};
  if (tool.type() == "custom") {
    origin.kind = ResponsesTool::Kind::custom;
    function.description += grammar_note(tool["format"]);
    function.parameters = custom_parameters();
  } else if (const Field parameters = tool["parameters"]) {
    function.parameters = parameters.object();
  }
  if (const Field output = tool["output_schema"]) function.description += "\\n\\nIt returns: " + as_text(*output);
  if (origins_.emplace(function.name, origin).first->second != origin) {
    tool["name"].refuse("clashes with another tool's once namespaces are flattened");
  }
  return {std::move(function), tool["defer_loading"].flag_or(false)};
}

std::string ResponsesToolbox::chosen(const Field& tool) const {
  if (tool.type() != "function" && tool.type() != "custom") tool["type"].unsupported();
  const std::string name = flat_name(tool["namespace"].string_or(), tool["name"].string());
  if (!toolbox_.offers(name)) tool["name"].refuse("names no tool that the model has been shown");
  return named_function(name);
}

std::string ResponsesToolbox::choice(const Field& choice) const {
  if (!choice) return "";
  if (choice->is_string()) {
    const std::string_view mode = choice.string();
    if (mode != "auto" && mode != "none" && mode != "required") choice.unsupported();
    return json::quote_escaped(mode);
  }
  if (choice.type() != "allowed_tools") return chosen(choice);
  json::Array allowed;
  for (const Field& tool : choice["tools"].elements()) {
    if (tool.type() == "tool_search" && toolbox_.offers(search_tool_name)) {
      allowed.raw(named_function(search_tool_name));
    } else if (tool.type() == "namespace" || is_callable(tool)) {
      allowed.raw(chosen(tool));
    }
  }
  const std::string_view mode = choice["mode"].string_or("auto");
  if (mode != "auto" && mode != "required") choice["mode"].unsupported();
  if (allowed.empty() && mode == "required") choice["tools"].refuse("holds no tool that a worker can call");
  return allowing(allowed, mode);
}

}  // namespace warmline::translation
