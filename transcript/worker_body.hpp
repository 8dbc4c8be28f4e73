#pragma once

#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/rope.hpp"
#include "transcript/json/outline.hpp"
#include "transcript/keys/option_rules.hpp"

namespace warmline {

// What differs between a client's request and the one that its worker gets. All else is sent as it came.
struct BodyEdits {
  std::span<const std::string_view> messages;  // runs of messages, without brackets; none: the client's own
  std::string_view tools;                      // empty: the client's own
  std::vector<std::pair<std::string_view, std::string>> fields;  // JSON values; an empty one removes the field

  // The last edit of a field counts.
  void set(std::string_view name, std::string json);
  void remove(std::string_view name) { set(name, ""); }
  // Takes back any edit of the field.
  void keep(std::string_view name);
  // Has the engine go on from the last message.
  void continue_last_message();
  // Replaces an effort that the template refuses.
  void fit_effort(json::Value request, const OptionRules& rules);
};

// From a front to a host: the reasoning and the text that the client has of the reply.
inline constexpr std::string_view begun_field = "warmline_begun";
// From a front to a host: the reply is to tell which stop sequence ended it.
inline constexpr std::string_view names_stop_field = "warmline_names_stop";

// The fields that warmline owns are never taken from the client. The rope refers to `request` and to the messages and
// tools of `edits`.
Rope worker_body(json::Value request, const BodyEdits& edits);

// For a template that takes system messages only at the top: each later one joins the user or tool message before
// it, else the user message after it, else it becomes a user message. Takes and returns messages without brackets.
std::string fold_system_messages(std::span<const std::string_view> runs);

}  // namespace warmline
