#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "transcript/dialects/reply_writer.hpp"
#include "transcript/json/outline.hpp"
#include "transcript/keys/option_rules.hpp"

namespace warmline {

// What the client knows a tool as. A worker sees each one as a function with a flat name. Text is escaped.
struct ResponsesTool {
  enum class Kind : std::uint8_t { function, custom, search };
  Kind kind = Kind::function;
  std::string name;
  std::string group;  // its namespace, if it has one

  bool operator==(const ResponsesTool&) const = default;
};

using ResponsesTools = std::map<std::string, ResponsesTool, std::less<>>;  // by flat name

// An OpenAI Responses request, as a worker, the store and the reply writer need it.
struct ResponsesRequest {
  std::string chat_body;
  std::string loaded_tools;  // for with_callable_tools(); empty if the history loads none
  bool store = true;
  std::string input_items;                  // a JSON array of this request's own items, with references resolved
  std::vector<std::string> left_out_tools;  // the types of hosted tools, each once
  ResponsesTools tools;
  std::string echo;        // the members that a response object repeats from its request
  bool summarize = false;  // the client shows reasoning summaries, so reasoning is written as one
  bool logprobs = false;
  bool token_timings = false;
  bool is_open_responses = false;
  std::optional<std::size_t> thinking_budget;
  Purpose purpose = Purpose::reply;
  bool may_end_early = false;  // a warm-up may be answered while its prefill goes on
  // Only on the route `compact`: the items that come before the summary, without brackets.
  std::optional<std::string> kept_items;
};

// What a request's way in adds to its body.
struct ResponsesWay {
  bool compacts = false;  // it came by the route `compact`
  bool over_socket = false;
  bool is_open_responses = false;  // its client has named that specification, whose events differ from OpenAI's
};

// Whether it asks for a summary in place of a reply.
bool asks_for_compaction(json::Value request, ResponsesWay way);

// `earlier_items` are the input and output items of the previous_response_id chain, oldest first. An item_reference
// may name one of them, or one of `referable_items`, which are otherwise no part of the history.
//
// A history that grows or is respelled keeps its earlier chat messages and its tools. Throws Error (400) with the
// path of a field that cannot be translated.
ResponsesRequest translate_responses(json::Value request, const std::vector<json::Value>& earlier_items,
                                     const std::vector<json::Value>& referable_items = {},
                                     const OptionRules& rules = {}, ResponsesWay way = {});

// The ids of the responses whose output items `request` refers to, each once.
std::vector<std::string> referenced_responses(json::Value request);

}  // namespace warmline
