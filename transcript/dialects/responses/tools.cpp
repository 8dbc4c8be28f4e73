#include "transcript/dialects/responses/tools.hpp"

#include <algorithm>
#include <array>
#include <set>
#include <utility>

#include "transcript/json/text.hpp"

namespace warmline::translation {
namespace {

// A namespace's name is repeated in the name of each of its tools.
constexpr std::size_t max_group_bytes = 256;
// A short update may concern every tool, so a small request could otherwise take a long time.
constexpr std::size_t max_listed_names = std::size_t{1} << 20U;

json::Value custom_parameters() {
  static const json::Outline schema(
      R"({"type":"object","properties":{"input":{"type":"string","description":"The tool's raw input."}},)"
      R"("required":["input"]})");
  return schema.root();
}

std::string grammar_note(const Field& format) {
  if (!format || format.type() != "grammar") return "";
  std::string note = "\\n\\nThe input must match this ";
  return note.append(format["syntax"].string()).append(" grammar:\\n").append(format["definition"].string());
}

bool is_callable(const Field& tool) {
  const std::string_view type = tool.type();
  if (type == "tool_search") return tool["execution"].string_or() == "client";
  return type == "function" || type == "custom";
}

// The client runs these, but only their vendor's models know how to call them. An agent that starts with one relies on
// it, and is better told so at once.
void refuse_built_in(const Field& tool) {
  constexpr auto built_in =
      std::to_array<std::string_view>({"shell", "local_shell", "apply_patch", "computer", "computer_use_preview"});
  if (std::ranges::count(built_in, tool.type()) > 0) tool["type"].unsupported();
}

}  // namespace

std::string flat_name(std::string_view group, std::string_view name) {
  if (group.empty() || group == "functions") return std::string(name);
  return std::string(group).append(group.ends_with("__") ? "" : "__").append(name);
}

void ResponsesToolbox::show(const Field& tools, bool came_later) {
  if (!came_later) std::ranges::for_each(tools.elements(), refuse_built_in);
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

Content ResponsesToolbox::update(const Field& change) {
  Content text;
  std::set<std::string> added;
  for (const Field& given : change[change["replace"] ? "replace" : "add"].elements()) {
    std::vector<Entry> entries;
    if (given["definition"]) flatten_one(given["definition"], entries);
    for (const Entry& each : entries) {
      text.text(toolbox_.load(each.function));
      added.insert(each.function.name);
    }
    for (const std::string& name : referred_names(given["reference"])) {
      if (!toolbox_.offers(name)) text.text(toolbox_.load(functions_.at(name)));
      added.insert(name);
    }
  }
  const auto remove = [&](const std::vector<std::string>& names) {
    for (const std::string& name : names) {
      if (toolbox_.offers(name) && !added.contains(name)) text.text(toolbox_.remove(name));
    }
  };
  if (change["replace"]) remove(known_names());
  for (const Field& reference : change["remove"].elements()) remove(referred_names(reference));
  return text;
}

std::vector<std::string> ResponsesToolbox::known_names() {
  listed_names_ += functions_.size();
  if (listed_names_ > max_listed_names) throw bad_field("input", "changes its tools too often");
  std::vector<std::string> names;
  for (const auto& [name, function] : functions_) names.push_back(name);
  return names;
}

// None for a hosted tool, which was left out.
std::vector<std::string> ResponsesToolbox::referred_names(const Field& reference) {
  if (!reference) return {};
  if (reference.type() == "namespace") {
    const std::string_view group = reference["name"].string();
    std::vector<std::string> names = known_names();
    std::erase_if(names, [&](const std::string& name) { return origins_.at(name).group != group; });
    return names;
  }
  if (reference.type() != "function" && reference.type() != "custom") return {};
  std::string name = flat_name(reference["namespace"].string_or(), reference["name"].string());
  return functions_.contains(name) ? std::vector{std::move(name)} : std::vector<std::string>();
}

std::vector<ResponsesToolbox::Entry> ResponsesToolbox::flatten(const Field& tools) {
  std::vector<Entry> entries;
  for (const Field& tool : tools.elements()) flatten_one(tool, entries);
  return entries;
}

void ResponsesToolbox::flatten_one(const Field& tool, std::vector<Entry>& entries) {
  const auto add = [&](const Field& member, std::string_view group) {
    if (!is_callable(member)) return toolbox_.leave_out(member.type());
    entries.push_back(entry(member, group));
  };
  if (tool.type() != "namespace") return add(tool, {});
  const std::string_view group = tool["name"].string();
  if (group.size() > max_group_bytes) tool["name"].refuse("is longer than 256 bytes");
  const std::size_t first = entries.size();
  for (const Field& member : tool["tools"].elements()) add(member, group);
  if (const std::string_view about = tool["description"].string_or(); first < entries.size() && !is_blank(about))
    entries[first].function.description.append("\\n\\nAbout the ").append(group).append(" tools: ").append(about);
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
  functions_[function.name] = function;
  return {std::move(function), tool["defer_loading"].flag_or(false)};
}

std::string ResponsesToolbox::chosen(const Field& tool) const {
  if (tool.type() != "function" && tool.type() != "custom") tool["type"].unsupported();
  const std::string name = flat_name(tool["namespace"].string_or(), tool["name"].string());
  if (!toolbox_.offers(name)) tool["name"].refuse("names no tool that the model has been shown");
  return named_function(name);
}

// Empty unless a tool has been removed.
std::string ResponsesToolbox::choice_among_remaining(std::string_view mode, const Field& choice) const {
  const std::optional<json::Array> remaining = toolbox_.remaining();
  if (!remaining || mode == "none") return "";
  if (remaining->empty() && mode == "required") choice.refuse("demands a call, but every tool has been removed");
  return allowing(*remaining, mode);
}

std::string ResponsesToolbox::choice(const Field& choice) const {
  if (!choice) return choice_among_remaining("auto", choice);
  if (choice->is_string()) {
    const std::string_view mode = choice.string();
    if (mode != "auto" && mode != "none" && mode != "required") choice.unsupported();
    const std::string narrowed = choice_among_remaining(mode, choice);
    return narrowed.empty() ? json::quote_escaped(mode) : narrowed;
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
