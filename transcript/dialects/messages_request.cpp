#include "transcript/dialects/messages_request.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <utility>

#include "transcript/dialects/history.hpp"
#include "transcript/dialects/worker_body.hpp"
#include "transcript/json/text.hpp"

namespace warmline {
namespace {

using translation::Age;
using translation::Content;
using translation::Field;

constexpr std::string_view hosted_search = "tool_search_tool";

bool is_hosted(std::string_view type) {
  constexpr std::array<std::string_view, 6> families = {"web_search", "web_fetch",   "code_execution",
                                                        "advisor",    "mcp_toolset", hosted_search};
  return std::ranges::any_of(families, [&](std::string_view family) { return type.starts_with(family); });
}

translation::Function function_of(const Field& tool) {
  if (tool["type"].string_or("custom") != "custom") tool["type"].unsupported();
  translation::Function function{.name = std::string(tool["name"].string()),
                                 .description = std::string(tool["description"].string_or()),
                                 .parameters = tool["input_schema"].object(),
                                 .strict = tool["strict"].flag_or(false)};
  for (const Field& example : tool["input_examples"].elements()) {
    function.description += "\\nExample input: " + translation::as_text(*example);
  }
  return function;
}

void add_labelled(Content& content, const char* label, const Field& text) {
  if (text) content.text(std::string(label).append(text.string()));
}

// The message to which only instructions or the start of a reply follow.
const Field* newest_from_user(const std::vector<Field>& messages) {
  auto message = messages.rbegin();
  if ((*message)["role"].string() == "assistant") ++message;
  while (message != messages.rend() && (*message)["role"].string() == "system") ++message;
  return message == messages.rend() ? nullptr : &*message;
}

class Translator {
 public:
  Translator(const Field& request, const OptionRules& rules)
      : request_(request), rules_(rules), effort_(request["output_config"]["effort"]) {}

  MessagesRequest run() {
    for (const char* name : {"thread", "compaction"}) {
      if (request_[name]) request_[name].refuse("is not supported: send the whole conversation in 'messages'");
    }
    read_tools();
    history_.system(system_text(request_["system"], Age::newest));
    const std::vector<Field> messages = request_["messages"].elements();
    if (messages.empty()) request_["messages"].refuse("must hold at least one message");
    const Field* newest = newest_from_user(messages);
    for (const Field& message : messages) read_message(message, &message == newest ? Age::newest : Age::old);

    std::string prefill = history_.ends_in_reply() ? history_.said() : "";
    translation::WorkerBody body(request_);
    set_options(body);
    std::string chat_body = body.finish(history_.finish(), {"messages",
                                                            "system",
                                                            "tools",
                                                            "tool_choice",
                                                            "max_tokens",
                                                            "stop_sequences",
                                                            "thinking",
                                                            "output_config",
                                                            "output_format",
                                                            "metadata",
                                                            "cache_control",
                                                            "container",
                                                            "context_management",
                                                            "diagnostics",
                                                            "mcp_servers",
                                                            "service_tier",
                                                            "speed",
                                                            "inference_geo",
                                                            "billing_policy",
                                                            "fallbacks",
                                                            "fallback_credit_token",
                                                            "resumption",
                                                            "server_timeout_minutes",
                                                            "betas",
                                                            "anthropic_beta",
                                                            "anthropic_version",
                                                            "thread",
                                                            "compaction"});
    return {.chat_body = std::move(chat_body),
            .loaded_tools = toolbox_.loaded(),
            .left_out_tools = toolbox_.left_out(),
            .model = std::string(request_["model"].string_or()),
            .prefill = std::move(prefill)};
  }

 private:
  void read_tools() {
    const std::vector<Field> tools = request_["tools"].elements();
    // Nobody runs a hosted search, so the tools that wait for one would never be found.
    const bool defer = std::ranges::none_of(
        tools, [](const Field& tool) { return tool["type"].string_or().starts_with(hosted_search); });
    for (const Field& tool : tools) {
      if (is_hosted(tool["type"].string_or())) {
        toolbox_.leave_out(tool.type());
        continue;
      }
      const auto [entry, fresh] = functions_.emplace(tool["name"].string(), function_of(tool));
      if (!fresh) tool["name"].refuse("is the name of an earlier tool");
      if (!defer || !tool["defer_loading"].flag_or(false)) toolbox_.show(entry->second);
    }
    if (!request_["mcp_servers"]->empty()) toolbox_.leave_out("mcp_toolset");
  }

  // A request for a summary may repeat the history without its tools.
  std::string load(std::string_view name) {
    const auto found = functions_.find(name);
    return found == functions_.end() ? "Tool: " + std::string(name) : toolbox_.load(found->second);
  }

  std::string tool_change(const Field& block) {
    const Field tool = block["tool"];
    const bool adds = block.type() == "tool_addition";
    if (tool.type() == "tool_definition") {
      const translation::Function function = function_of(tool["definition"]);
      return adds ? toolbox_.load(function) : toolbox_.remove(function.name);
    }
    if (tool.type() != "tool_reference") tool["type"].unsupported();
    return adds ? load(tool["name"].string()) : toolbox_.remove(tool["name"].string());
  }

  Content system_text(const Field& blocks, Age age) {
    if (blocks->is_string()) return Content(blocks.string());
    Content content;
    for (const Field& block : blocks.elements()) {
      if (block.type() == "text") {
        content.text(block["text"].string());
      } else if (block.type() == "tool_addition" || block.type() == "tool_removal") {
        content.text(tool_change(block));
      } else {
        content.text(unreadable(block, block["type"], age));
      }
    }
    return content;
  }

  void add_blocks(Content& content, const Field& blocks, Age age) {
    if (blocks->is_string()) return content.text(blocks.string());
    for (const Field& block : blocks.elements()) add_block(content, block, age);
  }

  void add_block(Content& content, const Field& block, Age age) {
    const std::string_view type = block.type();
    if (type == "text") {
      content.text(block["text"].string());
    } else if (type == "image") {
      add_image(content, block, age);
    } else if (type == "tool_reference") {
      content.text(load(block["tool_name"].string()));
    } else if (type == "document") {
      add_document(content, block, age);
    } else if (type == "search_result") {
      add_labelled(content, "Title: ", block["title"]);
      add_labelled(content, "Source: ", block["source"]);
      add_blocks(content, block["content"], age);
    } else {
      content.text(unreadable(block, block["type"], age));
    }
  }

  static void add_image(Content& content, const Field& block, Age age) {
    const Field source = block["source"];
    if (source.type() == "url") return content.image(std::string(source["url"].string()));
    if (source.type() != "base64") return content.text(unreadable(block, source["type"], age));
    content.image(
        std::string("data:").append(source["media_type"].string()).append(";base64,").append(source["data"].string()));
  }

  void add_document(Content& content, const Field& block, Age age) {
    const Field source = block["source"];
    const bool is_text = source.type() == "text" || source.type() == "content";
    if (!is_text && age == Age::newest) source.refuse("must be text: workers read no PDFs");
    add_labelled(content, "Title: ", block["title"]);
    add_labelled(content, "Context: ", block["context"]);
    if (!is_text) return content.text(omission_note(block.type()));
    add_blocks(content, source[source.type() == "text" ? "data" : "content"], age);
  }

  void read_message(const Field& message, Age age) {
    const std::string_view role = message["role"].string();
    const Field content = message["content"];
    if (role == "system") {
      if (const Field effort = message["output_config"]["effort"]) effort_ = effort;
      return history_.system(system_text(content, Age::old));
    }
    if (role != "user" && role != "assistant") message["role"].unsupported();
    if (!content->is_string() && !content->is_array()) content.refuse("must be a string or an array of blocks");
    role == "user" ? read_user(content, age) : read_assistant(content);
  }

  void read_user(const Field& blocks, Age age) {
    if (blocks->is_string()) return history_.user(Content(blocks.string()));
    Content rest;
    bool answers = false;
    for (const Field& block : blocks.elements()) {
      if (block.type() != "tool_result") {
        add_block(rest, block, age);
        continue;
      }
      Content result;
      add_blocks(result, block["content"], Age::old);
      history_.result(block["tool_use_id"].string(), std::move(result), block["is_error"].flag_or(false));
      answers = true;
    }
    if (!answers || !rest.empty()) history_.user(rest);
  }

  void read_assistant(const Field& blocks) {
    history_.next_reply();
    if (blocks->is_string()) return history_.say(blocks.string());
    for (const Field& block : blocks.elements()) {
      const std::string_view type = block.type();
      if (type == "text") {
        history_.say(block["text"].string());
      } else if (type == "thinking") {
        history_.reasoning(block["thinking"].string());
      } else if (type == "tool_use") {
        history_.call(block["id"].string(), block["name"].string(), arguments_object(*block["input"]));
      } else if (type == "compaction" && block["content"]->is_string()) {
        history_.say(std::string(block["content"].string()) + "\\n");
      } else if (type != "redacted_thinking") {  // only its vendor's models can read that
        history_.say(omission_note(type) + "\\n");
      }
    }
  }

  std::string tool_choice(const Field& choice) {
    const std::optional<json::Array> remaining = toolbox_.remaining();
    if (remaining && (!choice || choice.type() == "auto")) return translation::allowing(*remaining, "auto");
    if (remaining && choice.type() == "any") {
      if (remaining->empty()) choice.refuse("demands a call, but every tool has been removed");
      return translation::allowing(*remaining, "required");
    }
    if (!choice) return "";
    if (choice.type() == "auto" || choice.type() == "none") return json::quote_escaped(choice.type());
    if (choice.type() == "any") return R"("required")";
    if (choice.type() != "tool") choice["type"].unsupported();
    const std::string_view name = choice["name"].string();
    if (!toolbox_.offers(name)) choice["name"].refuse("names no tool that the model can call");
    return translation::named_function(name);
  }

  void set_options(translation::WorkerBody& body) {
    const Field choice = request_["tool_choice"];
    body.tools(toolbox_, tool_choice(choice), choice, !choice["disable_parallel_tool_use"].flag_or(false));
    body.limit("max_tokens", request_["max_tokens"]);
    json::Array stops;
    for (const Field& stop : request_["stop_sequences"].elements()) stops.raw(json::quote_escaped(stop.string()));
    if (!stops.empty()) body.set("stop", stops.str());
    const Field format = request_["output_config"]["format"];
    body.schema(format ? format : request_["output_format"]);
    body.effort(effort_, rules_);
    if (const Field thinking = request_["thinking"]) body.thinking(thinking.type() != "disabled");
  }

  Field request_;
  const OptionRules& rules_;
  Field effort_;
  std::map<std::string_view, translation::Function> functions_;
  translation::Toolbox toolbox_;
  translation::History history_;
};

}  // namespace

MessagesRequest translate_messages(json::Value request, const OptionRules& rules) {
  MessagesRequest translated = Translator(translation::request_field(request), rules).run();
  const json::Value thinking = request["thinking"];
  if (thinking["type"].escaped() != "disabled") translated.thinking_budget = thinking["budget_tokens"].count();
  return translated;
}

}  // namespace warmline
