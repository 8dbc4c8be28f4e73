#include "transcript/dialects/worker_body.hpp"

#include <algorithm>

#include "transcript/json/text.hpp"

namespace warmline::translation {

WorkerBody::WorkerBody(const Field& request, bool streams) : request_(request) {
  if (const Field model = request["model"]) set("model", json::quote_escaped(model.string()));
  set("stream", streams ? "true" : "false");
}

void WorkerBody::set(std::string_view name, std::string_view json) {
  members_.raw(name, json);
  names_.push_back(name);
}

void WorkerBody::limit(std::string_view name, const Field& count) {
  if (!count) return;
  const auto tokens = count->count();
  if (!tokens) count.refuse("must be a whole number, 0 or more");
  set(name, std::to_string(*tokens));
}

void WorkerBody::tools(const Toolbox& toolbox, std::string_view choice, const Field& field, bool parallel) {
  if (toolbox.empty()) {
    if (choice == R"("required")") field.refuse("demands a call, but there is no tool that a worker can call");
    return;
  }
  if (!toolbox.shown().empty()) set("tools", toolbox.shown().str());
  if (!choice.empty()) set("tool_choice", choice);
  set("parallel_tool_calls", parallel ? "true" : "false");
}

void WorkerBody::schema(const Field& format) {
  if (!format || format.type() == "text") return;
  json::Object out;
  out.escaped("type", format.type());
  if (format.type() == "json_schema") {
    json::Object schema;
    schema.escaped("name", format["name"].string_or("output")).copy("description", *format["description"]);
    schema.raw("schema", format["schema"].object().raw()).copy("strict", *format["strict"]);
    out.raw("json_schema", schema.str());
  } else if (format.type() != "json_object") {
    format["type"].unsupported();
  }
  set("response_format", out.str());
}

// Most workers and templates know three levels, and some refuse any other.
void WorkerBody::effort(const Field& level, const OptionRules& rules) {
  if (!level) return;
  const std::string_view name = level.string();
  if (name == "none") {
    thinking(false);
  } else if (rules.knows_effort(name)) {
    set("reasoning_effort", json::quote_escaped(name));
  } else if (name == "minimal" || name == "low") {
    set("reasoning_effort", R"("low")");
  } else {
    set("reasoning_effort", name == "medium" ? R"("medium")" : R"("high")");
  }
}

void WorkerBody::set_template_options() {
  const Field given = request_["chat_template_kwargs"];
  if (!given && !thinking_) return;
  json::Object options(*given, {"enable_thinking"});
  if (const Field own = given["enable_thinking"]) {
    options.copy("enable_thinking", *own);
  } else if (thinking_) {
    options.flag("enable_thinking", *thinking_);
  }
  set("chat_template_kwargs", options.str());
}

std::string WorkerBody::finish(std::string_view messages, std::initializer_list<std::string_view> vendor_fields) {
  set_template_options();
  set("messages", messages);
  for (const json::Value member : *request_) {
    const std::string_view name = member.name();
    const auto among = [&](const auto& names) { return std::ranges::find(names, name) != names.end(); };
    if (name == "model" || name == "stream" || name == "chat_template_kwargs" || among(vendor_fields)) continue;
    if (!among(names_)) {
      members_.copy(name, member);
    } else if (member) {
      request_[name].refuse("is no field of this API, and clashes with one that is");
    }
  }
  return members_.str();
}

}  // namespace warmline::translation
