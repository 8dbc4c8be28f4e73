#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "transcript/json/writer.hpp"
#include "transcript/mending.hpp"

// All text here is escaped.
namespace warmline::translation {

bool is_blank(std::string_view text);

// The text and images of one message or tool result. Texts are joined by a newline. Clients drop blank ones when they
// replay, so those count only where there is nothing else.
class Content {
 public:
  Content() = default;
  explicit Content(std::string_view only_text) { text(only_text); }

  void text(std::string_view text);
  void image(std::string url);

  [[nodiscard]] bool empty() const { return parts_.empty(); }

 private:
  friend class History;
  struct Part {
    std::string text;
    bool is_image = false;
  };

  [[nodiscard]] std::string str() const;

  std::vector<Part> parts_;
  std::string blank_;
};

// Builds the messages of a chat body from the pieces of a conversation, in their order.
class History {
 public:
  // Leading system texts become one message, since many templates take no more. Later ones stay in place.
  void system(const Content& text_only);
  // The first of the leading system texts becomes a message of its own, and the others a second.
  void keep_first_system_apart() { is_first_system_apart_ = true; }
  void user(Content content);
  // The user messages right before and after this point become one, since some templates take no two in a row.
  void join_questions() { joins_questions_ = true; }
  // Adds what the history lacks for a model to answer it: the results of open calls, or else a user message.
  void complete_question(std::string_view text);
  // A run of results is put in the order of its calls. Its images follow in a user message, since templates and
  // workers take none in a tool message.
  void result(std::string_view call_id, Content content, bool failed = false);

  // Starts another assistant message, unless the current one has calls, which nothing may part from their results.
  void next_reply();
  // These add to the current assistant message, with no separator.
  void reasoning(std::string_view text);
  void say(std::string_view text);
  void call(std::string_view id, std::string_view name, std::string_view arguments);

  // Whether the history ends in an assistant message without calls, which llama-server takes as a text to continue.
  [[nodiscard]] bool ends_in_reply() const { return replying_ && calls_.empty(); }
  [[nodiscard]] const std::string& said() const { return text_; }  // in the current assistant message
  [[nodiscard]] bool awaits_results() const { return results_.size() < call_ids_.size(); }
  // Whether anything but system text has come.
  [[nodiscard]] bool started() const { return started_; }
  // The JSON array. Call it once.
  std::string finish();

 private:
  struct Result {
    std::string_view call_id;
    Content content;
    bool failed = false;
  };

  void start();
  void close_questions();
  void open_reply();
  void close_reply();
  void order_results();
  void close_results();
  void add(std::string_view role, const Content& content);

  json::Array messages_;
  bool started_ = false;
  std::string opening_;
  bool is_first_system_apart_ = false;
  std::string second_opening_;

  std::vector<Content> questions_;  // the latest run of user messages
  bool joins_questions_ = false;

  bool replying_ = false;
  std::string text_;
  std::string reasoning_;
  json::Array calls_;
  std::vector<std::string_view> call_ids_;  // of the latest reply; they point into the request
  std::vector<Result> results_;
  std::vector<Content> held_system_;
};

}  // namespace warmline::translation
