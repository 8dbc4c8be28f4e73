#include "transcript/dialects/toolbox.hpp"

#include "base/error.hpp"
#include "transcript/json/text.hpp"

namespace warmline::translation {
namespace {

// Each short reference repeats a whole definition, so a small request could otherwise grow without bound.
constexpr std::size_t max_loaded_bytes = std::size_t{32} << 20U;

std::string definition(const Function& function, std::string_view parameters) {
  json::Object out;
  out.escaped("name", function.name).escaped("description", function.description);
  out.raw("parameters", function.parameters ? parameters : R"({"type":"object","properties":{}})");
  if (function.strict) out.flag("strict", true);
  return out.str();
}

std::string as_tool(std::string_view function) {
  return json::Object().escaped("type", "function").raw("function", function).str();
}

}  // namespace

std::string as_text(json::Value value) { return json::escape(json::compact(value)); }

std::string named_function(std::string_view name) { return as_tool(json::Object().escaped("name", name).str()); }

std::string allowing(const json::Array& functions, std::string_view mode) {
  if (functions.empty()) return R"("none")";
  const std::string subset = json::Object().escaped("mode", mode).raw("tools", functions.str()).str();
  return json::Object().escaped("type", "allowed_tools").raw("allowed_tools", subset).str();
}

void Toolbox::show(const Function& function) {
  if (names_.insert(function.name).second) shown_.raw(as_tool(definition(function, function.parameters.raw())));
}

std::string Toolbox::load(const Function& function) {
  const std::string defined = definition(function, json::compact(function.parameters));
  loaded_bytes_ += defined.size();
  if (loaded_bytes_ > max_loaded_bytes) throw bad_field("tools", "come to over 32 MiB where the history loads them");
  loaded_[function.name] = as_tool(defined);
  removed_.erase(function.name);
  return "You can now call this tool: " + json::escape(defined);
}

std::string Toolbox::remove(std::string_view name) {
  if (offers(name)) removed_.emplace(name);
  return "You can no longer call this tool: " + std::string(name);
}

std::optional<json::Array> Toolbox::remaining() const {
  if (removed_.empty()) return std::nullopt;
  std::set<std::string, std::less<>> all = names_;
  for (const auto& [name, tool] : loaded_) all.insert(name);
  json::Array functions;
  for (const std::string& name : all) {
    if (offers(name)) functions.raw(named_function(name));
  }
  return functions;
}

std::string Toolbox::loaded() const {
  json::Array list;
  for (const auto& [name, tool] : loaded_) list.raw(tool);
  return list.empty() ? "" : list.str();
}

}  // namespace warmline::translation
