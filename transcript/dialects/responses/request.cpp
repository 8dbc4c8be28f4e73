#include "transcript/dialects/responses/request.hpp"

#include <algorithm>
#include <set>
#include <unordered_map>
#include <utility>

#include "transcript/dialects/responses/items.hpp"
#include "transcript/dialects/worker_body.hpp"

namespace warmline {
namespace {

using translation::Age;
using translation::Field;

// The items that an item_reference may name. Each may be named once, so that a short request stays short.
class Referable {
 public:
  Referable(const std::vector<json::Value>& earlier, const std::vector<json::Value>& others)
      : earlier_(earlier), others_(others) {}

  json::Value take(const Field& id) {
    if (items_.empty()) {
      for (const json::Value item : earlier_) items_[item["id"].escaped()] = item;
      for (const json::Value item : others_) items_[item["id"].escaped()] = item;
    }
    const auto found = items_.find(id.string());
    if (found == items_.end() || id.string().empty()) id.refuse("names no stored item: send the item itself");
    if (!found->second) id.refuse("names the same item as an earlier reference");
    return std::exchange(found->second, {});
  }

 private:
  const std::vector<json::Value>& earlier_;
  const std::vector<json::Value>& others_;
  std::unordered_map<std::string_view, json::Value> items_;
};

std::string text_message(json::Object item, std::string_view role, std::string_view text) {
  json::Object part;
  part.escaped("type", role == "assistant" ? "output_text" : "input_text").escaped("text", text);
  if (role == "assistant") part.raw("annotations", "[]");
  return item.escaped("type", "message").escaped("role", role).raw("content", json::Array().add(part).str()).str();
}

void keep_item(json::Array& items, const Field& item) {
  if (translation::item_type(item) == "message" && item["content"]->is_string()) {
    items.raw(text_message({*item, {"type", "role", "content"}}, item["role"].string(), item["content"].string()));
  } else if (item["type"]) {
    items.raw(item->raw());
  } else {
    items.add(json::Object(*item, {"type"}).escaped("type", "message"));
  }
}

// Gives the items that were read, as a JSON array.
std::string read_input(const Field& input, Referable referable, translation::History& history,
                       translation::ItemReader& reader) {
  json::Array items;
  if (input->is_string()) {
    history.user(translation::Content(input.string()));
    return items.raw(text_message({}, "user", input.string())).str();
  }
  std::vector<Field> given = input.elements();
  const auto is_instruction = [](const Field& item) {
    const std::string_view role = (*item)["role"].escaped();
    return role == "system" || role == "developer";
  };
  const auto newest = std::find_if_not(given.rbegin(), given.rend(), is_instruction);
  for (Field& item : given) {
    if (translation::item_type(item) == "item_reference") item = Field(referable.take(item["id"]), "item_reference");
    reader.read(item, newest == given.rend() || &item >= &*newest ? Age::newest : Age::old);
    keep_item(items, item);
  }
  return items.str();
}

void refuse_hosted_state(const Field& request) {
  if (request["background"].flag_or(false)) request["background"].refuse("is not supported: stream the response");
  if (request["conversation"]) request["conversation"].refuse("is not supported: use 'previous_response_id'");
  if (request["prompt"]) request["prompt"].refuse("is not supported: send the text as 'instructions'");
}

bool wants_logprobs(const Field& request) {
  return request["top_logprobs"]->count().value_or(0) > 0 ||
         std::ranges::any_of(request["include"].elements(),
                             [](const Field& extra) { return extra.string() == "message.output_text.logprobs"; });
}

std::string echo(const Field& request) {
  json::Object out;
  const auto repeat = [&](std::string_view name, std::string_view absent) {
    out.raw(name, request[name] ? request[name]->raw() : absent);
  };
  for (const char* name : {"instructions", "max_output_tokens", "previous_response_id", "prompt_cache_key", "reasoning",
                           "temperature", "top_p", "user"}) {
    repeat(name, "null");
  }
  repeat("model", R"("")");
  repeat("metadata", "{}");
  repeat("parallel_tool_calls", "true");
  repeat("store", "true");
  repeat("text", R"({"format":{"type":"text"}})");
  repeat("tool_choice", R"("auto")");
  repeat("tools", "[]");
  return out.escaped("truncation", "disabled").members();
}

std::string chat_body(const Field& request, std::string_view messages, const translation::ResponsesToolbox& tools,
                      const translation::ItemReader& reader, const OptionRules& rules) {
  translation::WorkerBody body(request);
  const Field choice = request["tool_choice"];
  body.tools(tools.toolbox(), tools.choice(choice), choice, request["parallel_tool_calls"].flag_or(true));
  body.limit("max_tokens", request["max_output_tokens"]);
  body.schema(reader.format());
  body.effort(reader.effort(), rules);
  if (wants_logprobs(request)) {
    body.set("logprobs", "true");
    body.limit("top_logprobs", request["top_logprobs"]);
  }
  return body.finish(messages, {"input",
                                "instructions",
                                "tools",
                                "tool_choice",
                                "parallel_tool_calls",
                                "max_output_tokens",
                                "text",
                                "reasoning",
                                "include",
                                "top_logprobs",
                                "store",
                                "previous_response_id",
                                "background",
                                "background_options",
                                "conversation",
                                "prompt",
                                "metadata",
                                "client_metadata",
                                "user",
                                "safety_identifier",
                                "service_tier",
                                "stream_options",
                                "truncation",
                                "context_management",
                                "max_tool_calls",
                                "moderation",
                                "image",
                                "access_programs",
                                "storage_routing",
                                "prompt_cache_key",
                                "prompt_cache_options",
                                "prompt_cache_retention"});
}

}  // namespace

ResponsesRequest translate_responses(json::Value request, const std::vector<json::Value>& earlier_items,
                                     const std::vector<json::Value>& referable_items, const OptionRules& rules) {
  const Field root = translation::request_field(request);
  refuse_hosted_state(root);
  translation::History history;
  translation::ResponsesToolbox tools;
  translation::ItemReader reader(root, history, tools);
  tools.show(root["tools"]);
  history.system(translation::Content(root["instructions"].string_or()));
  for (const json::Value item : earlier_items) reader.read(Field(item, "previous_response_id"), Age::old);

  ResponsesRequest out;
  out.input_items = read_input(root["input"], {earlier_items, referable_items}, history, reader);
  reader.end_reply();
  const std::string messages = history.finish();
  if (messages == "[]") root["input"].refuse("must hold at least one message");
  out.chat_body = chat_body(root, messages, tools, reader, rules);
  out.loaded_tools = tools.toolbox().loaded();
  out.store = root["store"].flag_or(true);
  out.left_out_tools = tools.toolbox().left_out();
  out.tools = tools.origins();
  out.echo = echo(root);
  out.summarize = root["reasoning"]["summary"].string_or("none") != "none";
  out.logprobs = wants_logprobs(root);
  return out;
}

// An output item's id is a prefix, its request's id and its index, with an underscore between each two.
std::vector<std::string> referenced_responses(json::Value request) {
  std::set<std::string> ids;
  for (const json::Value item : request["input"]) {
    if (item["type"] ? item["type"].escaped() != "item_reference" : static_cast<bool>(item["role"])) continue;
    const std::string_view id = item["id"].escaped();
    const std::size_t first = id.find('_');
    const std::size_t last = id.rfind('_');
    if (first != last) ids.insert("resp" + std::string(id.substr(first, last - first)));
  }
  return {ids.begin(), ids.end()};
}

}  // namespace warmline
