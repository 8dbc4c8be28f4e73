#include "transcript/dialects/loose_tools.hpp"

#include "transcript/dialects/callable_tools.hpp"
#include "transcript/json/writer.hpp"

namespace warmline {
namespace {

constexpr std::string_view any_value = R"({"type":["object","array","string","number","boolean","null"]})";

class Loosener {
 public:
  explicit Loosener(json::Value root) : root_(root) {}

  [[nodiscard]] bool has_changed() const { return has_changed_; }

  std::string loosen(json::Value schema) {
    json::Object out;
    bool constrains_value = false;
    for (const json::Value member : schema.is_object() ? schema : json::Value()) {
      const std::string_view name = member.name();
      const std::optional<std::string> kept = loosen_member(name, member);
      if (kept) out.raw(name, *kept);
      has_changed_ = has_changed_ || (!kept && name != "description" && name != "title" && name != "default");
      constrains_value = constrains_value || (kept && name != "required" && name != "$defs" && name != "definitions");
    }
    has_changed_ = has_changed_ || !constrains_value;
    return constrains_value ? out.str() : std::string(any_value);
  }

 private:
  std::optional<std::string> loosen_member(std::string_view name, json::Value value) {
    if (name == "type" || name == "const" || (name == "required" && value.is_array()) ||
        (name == "enum" && !value.empty()) || (name == "$ref" && is_defined(value.escaped())))
      return std::string(value.raw());
    if (name == "additionalProperties") return value.is_object() ? loosen(value) : std::string(value.raw());
    if (name == "items" && value.is_object()) return loosen(value);
    if ((name == "anyOf" || name == "oneOf") && value.is_array() && !value.empty()) {
      json::Array choices;
      for (const json::Value choice : value) choices.raw(loosen(choice));
      return choices.str();
    }
    if ((name != "properties" && name != "$defs" && name != "definitions") || !value.is_object()) return std::nullopt;
    json::Object members;
    for (const json::Value member : value) members.raw(member.name(), loosen(member));
    return members.str();
  }

  [[nodiscard]] bool is_defined(std::string_view reference) const {
    const std::size_t slash = reference.rfind('/');
    if (!reference.starts_with("#/") || slash < 2) return false;
    const std::string_view table = reference.substr(2, slash - 2);
    return (table == "$defs" || table == "definitions") && root_[table][reference.substr(slash + 1)];
  }

  json::Value root_;
  bool has_changed_ = false;
};

}  // namespace

std::optional<std::string> with_loose_tools(json::Value chat_body) {
  json::Array tools;
  bool has_changed = false;
  for (const json::Value tool : chat_body["tools"]) {
    const json::Value schema = tool["function"]["parameters"];
    if (schema.empty()) {
      tools.raw(tool.raw());
      continue;
    }
    Loosener loosener(schema);
    std::string loose = loosener.loosen(schema);
    if (loose == any_value) loose = R"({"type":"object"})";
    const std::string function = json::Object(tool["function"], {"parameters"}).raw("parameters", loose).str();
    tools.add(json::Object(tool, {"function"}).raw("function", function));
    has_changed = has_changed || loosener.has_changed();
  }
  if (!has_changed) return std::nullopt;
  json::Object body(chat_body, {"tools", "chat_template_kwargs"});
  return body.raw("tools", tools.str()).raw("chat_template_kwargs", kwargs_showing_tools(chat_body)).str();
}

}  // namespace warmline
