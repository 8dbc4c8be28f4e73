#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "transcript/json/outline.hpp"

namespace warmline {

enum class Role : std::uint8_t { system, user, assistant, tool, other };

struct Message {
  Role role = Role::other;
  json::Value value;
  json::Value content;
  json::Value calls;
  bool in_request = true;  // its bytes lie in the request, between its neighbours
};

// Throws Error (400) for what no worker could read as a message.
Message read_message(json::Value value, std::size_t index = 0);

// From the start of the first to the end of the last. They must lie side by side in one text.
inline std::string_view raw_text(std::span<const Message> messages) {
  return {messages.front().value.raw().begin(), messages.back().value.raw().end()};
}

// The escaped text of a text part, or of a bare string in a list of parts. Missing for any other part.
json::Value part_text(json::Value part);

// The messages, tools and options of a request, in the shape of a chat completion. Other dialects are translated to
// that shape first. It holds views only: `request` must outlive it.
class Transcript {
 public:
  // Throws Error (400) that names the field at fault.
  Transcript(json::Value request, std::size_t max_messages);
  Transcript(const Transcript&) = delete;
  Transcript& operator=(const Transcript&) = delete;

  [[nodiscard]] json::Value request() const { return request_; }
  [[nodiscard]] json::Value tools() const { return tools_; }
  [[nodiscard]] const std::vector<Message>& messages() const { return messages_; }

 private:
  void drop_billing_line();

  json::Value request_;
  json::Value tools_;
  std::vector<Message> messages_;
  std::string first_text_;
  json::Outline first_;
};

}  // namespace warmline
