#include "transcript/dialects/responses/echo.hpp"

#include <algorithm>
#include <array>
#include <span>
#include <string_view>
#include <utility>

#include "transcript/json/document.hpp"
#include "transcript/json/writer.hpp"

namespace warmline::translation {
namespace {

// A member's name, and its JSON where it is absent.
using Fallback = std::pair<std::string_view, std::string_view>;

constexpr auto request_fallbacks = std::to_array<Fallback>({{"frequency_penalty", "0"},
                                                            {"instructions", "null"},
                                                            {"max_output_tokens", "null"},
                                                            {"max_tool_calls", "null"},
                                                            {"metadata", "{}"},
                                                            {"model", R"("")"},
                                                            {"parallel_tool_calls", "true"},
                                                            {"presence_penalty", "0"},
                                                            {"previous_response_id", "null"},
                                                            {"prompt_cache_key", "null"},
                                                            {"safety_identifier", "null"},
                                                            {"store", "true"},
                                                            {"temperature", "1"},
                                                            {"top_logprobs", "0"},
                                                            {"top_p", "1"},
                                                            {"user", "null"}});
constexpr auto function_fallbacks =
    std::to_array<Fallback>({{"description", "null"}, {"parameters", "null"}, {"strict", "false"}});
constexpr auto schema_fallbacks =
    std::to_array<Fallback>({{"name", R"("output")"}, {"description", "null"}, {"strict", "false"}});
constexpr auto reasoning_fallbacks = std::to_array<Fallback>({{"effort", "null"}, {"summary", "null"}});
constexpr auto allowed_tools_fallbacks = std::to_array<Fallback>({{"mode", R"("auto")"}});

std::string with_fallbacks(json::Value object, std::span<const Fallback> fallbacks) {
  json::Object out;
  for (const json::Value member : object) out.copy(member.name(), member);
  for (const auto& [name, absent] : fallbacks) {
    if (!object[name]) out.raw(name, absent);
  }
  return out.str();
}

std::string echoed_tools(json::Value tools) {
  json::Array out;
  for (const json::Value tool : tools)
    tool["type"].escaped() == "function" ? out.raw(with_fallbacks(tool, function_fallbacks)) : out.raw(tool.raw());
  return out.str();
}

std::string echoed_text(json::Value text) {
  const json::Value format = text["format"];
  json::Object out(text, {"format"});
  if (format["type"].escaped() == "json_schema")
    return out.raw("format", with_fallbacks(format, schema_fallbacks)).str();
  return out.raw("format", format ? format.raw() : R"({"type":"text"})").str();
}

std::string echoed_choice(json::Value choice) {
  if (choice["type"].escaped() == "allowed_tools") return with_fallbacks(choice, allowed_tools_fallbacks);
  return std::string(choice ? choice.raw() : R"("auto")");
}

}  // namespace

std::string echoed_members(json::Value request) {
  json::Object out;
  for (const auto& [name, absent] : request_fallbacks) out.raw(name, request[name] ? request[name].raw() : absent);
  const json::Value reasoning = request["reasoning"];
  out.raw("reasoning", reasoning.is_object() ? with_fallbacks(reasoning, reasoning_fallbacks) : "null");
  out.raw("text", echoed_text(request["text"])).raw("tool_choice", echoed_choice(request["tool_choice"]));
  out.raw("tools", echoed_tools(request["tools"]));
  return out.flag("background", false).escaped("service_tier", "default").escaped("truncation", "disabled").members();
}

std::string with_served_sampling(std::string_view echo, json::Value chat_body) {
  constexpr auto sampling =
      std::to_array<std::string_view>({"frequency_penalty", "presence_penalty", "temperature", "top_p"});
  const json::Document members("{" + std::string(echo) + "}");
  json::Object out;
  for (const json::Value member : members.root()) {
    const std::string_view name = member.name();
    std::string_view served = member.raw();
    if (name == "max_output_tokens") {
      served = chat_body["max_tokens"].count() ? chat_body["max_tokens"].raw() : "null";
    } else if (std::ranges::count(sampling, name) > 0) {
      served = chat_body[name] ? chat_body[name].raw()
                               : std::ranges::find(request_fallbacks, name, &Fallback::first)->second;
    }
    out.raw(name, served);
  }
  return members.root() ? out.members() : std::string(echo);
}

}  // namespace warmline::translation
