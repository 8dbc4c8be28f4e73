#include "transcript/dialects/responses/request.hpp"

#include <algorithm>
#include <set>
#include <unordered_map>
#include <utility>

#include "transcript/dialects/responses/compaction.hpp"
#include "transcript/dialects/responses/echo.hpp"
#include "transcript/dialects/responses/items.hpp"
#include "transcript/dialects/responses/summary_request.hpp"
#include "transcript/dialects/responses/warm_up.hpp"
#include "transcript/dialects/worker_body.hpp"
#include "transcript/json/document.hpp"

namespace warmline {
namespace {

using translation::Age;
using translation::Field;

constexpr std::size_t usual_summary_tokens = 8192;
constexpr std::size_t most_thinking_for_summary = 1024;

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
                       translation::ItemReader& reader, const translation::CompactedItems& compacted) {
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
    const bool is_read = !compacted.contains(*item);
    if (translation::item_type(item) == "item_reference") item = Field(referable.take(item["id"]), "item_reference");
    if (is_read) reader.read(item, newest == given.rend() || &item >= &*newest ? Age::newest : Age::old);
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

Purpose purpose_of(const Field& request, ResponsesWay way) {
  const bool generates =
      request["generate"].flag_or(true) && !request["prompt_cache_options"]["prewarm"].flag_or(false);
  if (!generates && !way.compacts) return Purpose::warm_up;
  return asks_for_compaction(*request, way) ? Purpose::summary : Purpose::reply;
}

std::size_t summary_tokens(const Field& request) {
  return request["max_output_tokens"]->count().value_or(usual_summary_tokens);
}

// The vendor has no such field. These are llama-server's and OpenRouter's.
std::optional<std::size_t> thinking_budget_of(const Field& request, Purpose purpose) {
  std::optional<std::size_t> budget = request["thinking_budget_tokens"]->count();
  if (!budget) budget = request["reasoning"]["max_tokens"]->count();
  if (purpose == Purpose::summary)
    return std::min({budget.value_or(SIZE_MAX), most_thinking_for_summary, summary_tokens(request) / 4});
  return budget ? std::optional(std::min<std::size_t>(*budget, INT32_MAX)) : std::nullopt;  // as engines read it
}

// An output item needs an id and a status, which an input message may lack.
std::string kept_output(std::vector<json::Value> items, const std::string& input_items) {
  const json::Document own(input_items);
  for (const json::Value item : own.root()) items.push_back(item);
  json::Array out;
  std::size_t place = 0;
  for (const json::Value item : translation::kept_by_compaction(items)) {
    json::Object kept(item, {"id", "status"});
    kept.escaped("id", item["id"].is_string() ? std::string(item["id"].escaped()) : "item_" + std::to_string(place));
    out.add(item["type"].escaped() == "message" ? kept.escaped("status", "completed") : kept);
    ++place;
  }
  return out.elements();
}

// What only a reply is asked for.
void shape_reply(translation::WorkerBody& body, const Field& request, const translation::ItemReader& reader) {
  body.limit("max_tokens", request["max_output_tokens"]);
  body.schema(reader.format());
  if (!wants_logprobs(request)) return;
  body.set("logprobs", "true");
  body.limit("top_logprobs", request["top_logprobs"]);
}

std::string chat_body(const Field& request, std::string_view messages, const translation::ResponsesToolbox& tools,
                      const translation::ItemReader& reader, const OptionRules& rules, Purpose purpose, bool streams) {
  translation::WorkerBody body(request, streams);
  const Field choice = request["tool_choice"];
  std::string chosen = tools.choice(choice);
  // Some engines leave the tools out of the prompt for "none", so a summary has that only if the conversation had.
  if (purpose == Purpose::summary && chosen != R"("none")") chosen.clear();
  body.tools(tools.toolbox(), chosen, choice, request["parallel_tool_calls"].flag_or(true));
  if (purpose == Purpose::reply) shape_reply(body, request, reader);
  if (purpose == Purpose::summary) body.set("max_tokens", std::to_string(summary_tokens(request)));
  if (purpose == Purpose::warm_up) {
    body.set("max_tokens", "1");
    body.schema(reader.format());
    body.set(warm_up_field, "true");
  }
  body.effort(reader.effort(), rules);
  return body.finish(messages, {"input",
                                "type",
                                "generate",
                                "stream_id",
                                "thinking_budget_tokens",
                                warm_up_field,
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

bool asks_for_compaction(json::Value request, ResponsesWay way) {
  json::Value last;
  for (const json::Value item : request["input"]) last = item;
  return way.compacts || translation::is_compaction_trigger(last);
}

ResponsesRequest translate_responses(json::Value request, const std::vector<json::Value>& earlier_items,
                                     const std::vector<json::Value>& referable_items, const OptionRules& rules,
                                     ResponsesWay way) {
  const Field root = translation::request_field(request);
  refuse_hosted_state(root);
  if (way.compacts && !root["model"]) root["model"].refuse("is required");
  translation::History history;
  // Only Codex sends this member. Its warm-up ends after its first instructions, and its next ones differ with each
  // session. Most templates list the tools after the first system message, so those have to stay out of it.
  if (root["client_metadata"]) history.keep_first_system_apart();
  translation::ResponsesToolbox tools;
  translation::ItemReader reader(root, history, tools);
  tools.show(root["tools"]);
  history.system(translation::Content(root["instructions"].string_or()));
  const translation::CompactedItems compacted(earlier_items, request["input"]);
  for (const json::Value item : earlier_items) {
    if (!compacted.contains(item)) reader.read(Field(item, "previous_response_id"), Age::old);
  }
  if (way.over_socket && root["previous_response_id"]) reader.require_calls_for_results();

  ResponsesRequest out;
  out.purpose = purpose_of(root, way);
  out.input_items = read_input(root["input"], {earlier_items, referable_items}, history, reader, compacted);
  if (out.purpose == Purpose::summary) {
    if (!history.started()) root["input"].refuse("holds no conversation to compact");
    history.user(translation::Content(summary_question));
    history.join_questions();
  }
  if (out.purpose == Purpose::warm_up) history.complete_question(stand_in_text);
  reader.end_reply();
  const std::string messages = history.finish();
  if (messages == "[]") root["input"].refuse("must hold at least one message");
  const bool streams = way.over_socket || (root["stream"].flag_or(false) && !way.compacts);
  out.chat_body = chat_body(root, messages, tools, reader, rules, out.purpose, streams);
  out.loaded_tools = tools.toolbox().loaded();
  out.store = root["store"].flag_or(true) && !way.compacts;
  out.left_out_tools = tools.toolbox().left_out();
  out.tools = tools.origins();
  out.echo = translation::echoed_members(request);
  out.summarize = root["reasoning"]["summary"].string_or("none") != "none";
  out.logprobs = wants_logprobs(root);
  out.is_open_responses = way.is_open_responses;
  out.token_timings = root["timings_per_token"]->is_true();
  out.thinking_budget = thinking_budget_of(root, out.purpose);
  // A stored response is answered only once it is on disk, and an HTTP client would leave after the answer.
  out.may_end_early = way.over_socket && !out.store;
  if (way.compacts) out.kept_items = kept_output(earlier_items, out.input_items);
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
