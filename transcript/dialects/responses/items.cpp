#include "transcript/dialects/responses/items.hpp"

#include <algorithm>
#include <array>
#include <string>
#include <utility>

#include "transcript/dialects/responses/compaction.hpp"
#include "transcript/json/text.hpp"

namespace warmline::translation {
namespace {

constexpr std::string_view summary_heading =
    "The earlier part of this conversation was replaced by your summary of it. Go on from there.\\n\\nSummary:\\n";

bool is_attachment(std::string_view part_type) {
  return std::ranges::any_of(std::array{"file", "image", "audio", "video", "document"},
                             [&](const char* kind) { return part_type.find(kind) != std::string_view::npos; });
}

// A user has to learn that an attachment was not read. Any other part is the client's own doing.
std::string text_of(const Field& part, Age age) {
  const std::string_view type = part.type();
  if (type == "refusal") return std::string(part["refusal"].string());
  if (type == "text" || type.ends_with("_text") || part["text"]->is_string()) return std::string(part["text"].string());
  return unreadable(part, part["type"], is_attachment(type) ? age : Age::old);
}

// These items change nothing that a worker can heed. Only the last item can be a trigger that is still to be answered.
bool is_skipped(std::string_view type) { return type == "reasoning_deadline" || type == "compaction_trigger"; }

Content content_of(const Field& parts, bool with_images, Age age, Content content = {}) {
  if (!parts) parts.refuse("is required");
  if (parts->is_string()) {
    content.text(parts.string());
    return content;
  }
  for (const Field& part : parts.elements()) {
    if (!with_images || part.type() != "input_image") {
      content.text(text_of(part, age));
    } else if (part["image_url"] || !part["file_id"]) {
      content.image(std::string(part["image_url"].string()));
    } else if (age == Age::newest) {
      part["file_id"].refuse("is not supported: send the image as 'image_url'");
    } else {
      content.text(omission_note(part.type()));
    }
  }
  return content;
}

std::string joined(const Field& parts, std::string_view separator) {
  if (parts->is_string()) return std::string(parts.string());
  std::string text;
  for (const Field& part : parts.elements()) text.append(text.empty() ? "" : separator).append(text_of(part, Age::old));
  return text;
}

}  // namespace

std::string_view item_type(const Field& item) {
  if (const Field type = item["type"]) return type.string();
  return item["id"] && !item["role"] ? "item_reference" : "message";
}

ItemReader::ItemReader(const Field& request, History& history, ResponsesToolbox& tools)
    : history_(history), tools_(tools), effort_(request["reasoning"]["effort"]), format_(request["text"]["format"]) {
  for (const json::Value item : *request["input"]) is_compacted_ = is_compacted_ || summary_in(item);
}

void ItemReader::read(const Field& item, Age age) {
  const std::string_view type = item_type(item);
  if (is_skipped(type)) return;
  const bool after_text = std::exchange(after_text_, false);
  const bool after_note = std::exchange(after_note_, false);
  if (type == "message") {
    read_message(item, after_text, age);
  } else if (type == "reasoning") {
    read_reasoning(item, after_note);
  } else if (type == "function_call") {
    read_call(item, arguments_object(*item["arguments"]));
  } else if (type == "custom_tool_call") {
    read_call(item, json::escape(json::Object().escaped(custom_parameter, item["input"].string()).str()));
  } else if (type == "function_call_output" || type == "custom_tool_call_output") {
    read_result(item);
  } else if (type == "tool_search_call") {
    history_.call(item["call_id"].string_or(), search_tool_name, arguments_object(*item["arguments"]));
  } else if (type == "tool_search_output") {
    const Content found = tools_.load(item["tools"]);
    history_.result(item["call_id"].string_or(), found.empty() ? Content("No tools were found.") : found);
  } else if (type == "additional_tools") {
    history_.started() ? history_.system(tools_.load(item["tools"])) : tools_.show(item["tools"], is_compacted_);
  } else if (type == "agent_message") {
    const std::string heading = "Message from " + std::string(item["author"].string_or("another agent")) + ":";
    history_.user(content_of(item["content"], true, Age::old, Content(heading)));
  } else if (type == "current_time_reminder") {
    history_.system(Content("Current time: " + std::string(item["current_time"].string())));
  } else if (type == "configuration_update") {
    read_update(item);
  } else if (type.ends_with("_call")) {  // of a hosted tool, in the middle of a reply
    history_.say(omission_note(type) + "\\n");
    after_note_ = true;
  } else {
    read_other(item);
  }
}

// SDKs add kinds of items all the time, and send them again on every turn, so none is refused.
void ItemReader::read_other(const Field& item) {
  if (const std::optional<std::string_view> summary = summary_in(*item)) {
    history_.user(Content(std::string(summary_heading).append(*summary)));
    return history_.join_questions();
  }
  const bool has_text = item["text"]->is_string();
  const Content said(has_text ? std::string(item["text"].string()) : omission_note(item.type()));
  if (!history_.awaits_results()) return history_.user(said);
  // A user message would part the calls from their results, and any message would part them from each other.
  if (has_text) history_.system(said);
}

void ItemReader::end_reply() {
  if (history_.ends_in_reply()) history_.user(Content("Continue."));
}

void ItemReader::read_message(const Field& item, bool after_text, Age age) {
  const std::string_view role = item["role"].string();
  if (role == "user") return history_.user(content_of(item["content"], true, age));
  if (role == "system" || role == "developer") return history_.system(content_of(item["content"], false, age));
  if (role != "assistant") item["role"].unsupported();
  if (after_text) end_reply();
  history_.say(joined(item["content"], ""));
  after_text_ = true;
}

// An item with no text holds only what its vendor encrypted, which no other model can read.
void ItemReader::read_reasoning(const Field& item, bool after_note) {
  std::string text = joined(item["content"], "\\n\\n");
  if (is_blank(text)) text = joined(item["summary"], "\\n\\n");
  after_note_ = after_note;
  if (is_blank(text)) return;
  if (!after_note && item["encrypted_content"].string_or() != continued_reasoning) end_reply();
  history_.reasoning(text);
}

void ItemReader::read_call(const Field& item, std::string_view arguments) {
  call_ids_.insert(item["call_id"].string());
  history_.call(item["call_id"].string(), flat_name(item["namespace"].string_or(), item["name"].string()), arguments);
}

// Output that answers no call cannot be a tool message.
void ItemReader::read_result(const Field& item) {
  if (const Field id = item["call_id"]) {
    if (requires_calls_ && !call_ids_.contains(id.string())) id.refuse("names no call of this conversation");
    return history_.result(id.string(), content_of(item["output"], true, Age::old));
  }
  const std::string tool = flat_name(item["namespace"].string_or(), item["name"].string_or("a tool"));
  history_.user(content_of(item["output"], true, Age::old, Content("Output of " + tool + ":")));
}

void ItemReader::read_update(const Field& item) {
  history_.system(tools_.update(item["tools"]));
  if (const Field effort = item["reasoning"]["effort"]) effort_ = effort;
  if (const Field format = item["text"]["format"]) format_ = format;
}

}  // namespace warmline::translation
