#include "transcript/dialects/history.hpp"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "transcript/json/text.hpp"

namespace warmline::translation {

bool is_blank(std::string_view text) { return json::trim_front(text).empty(); }

void Content::text(std::string_view text) {
  if (is_blank(text)) {
    blank_ += text;
  } else if (parts_.empty() || parts_.back().is_image) {
    parts_.push_back({.text = std::string(text)});
  } else {
    parts_.back().text.append("\\n").append(text);
  }
}

void Content::image(std::string url) { parts_.push_back({.text = std::move(url), .is_image = true}); }

std::string Content::str() const {
  if (parts_.empty()) return json::quote_escaped(blank_);
  if (parts_.size() == 1 && !parts_.front().is_image) return json::quote_escaped(parts_.front().text);
  json::Array list;
  for (const Part& part : parts_) {
    json::Object out;
    if (part.is_image) {
      out.escaped("type", "image_url").raw("image_url", json::Object().escaped("url", part.text).str());
    } else {
      out.escaped("type", "text").escaped("text", part.text);
    }
    list.add(out);
  }
  return list.str();
}

void History::system(const Content& text_only) {
  if (text_only.empty()) return;
  if (!started_) {
    std::string& opening = is_first_system_apart_ && !opening_.empty() ? second_opening_ : opening_;
    opening.append(opening.empty() ? "" : "\\n\\n").append(text_only.parts_.front().text);
    return;
  }
  close_questions();
  close_reply();
  if (awaits_results()) {
    held_system_.push_back(text_only);  // templates expect results right after their calls
    return;
  }
  close_results();
  add("system", text_only);
}

void History::user(Content content) {
  start();
  close_reply();
  close_results();
  questions_.push_back(std::move(content));
}

void History::complete_question(std::string_view text) {
  if (questions_.empty() && results_.empty() && call_ids_.empty()) user(Content(text));
  std::set<std::string_view> answered;
  for (const Result& given : results_) answered.insert(given.call_id);
  for (const std::string_view id : call_ids_) {
    if (!answered.contains(id)) result(id, Content(text));
  }
}

void History::result(std::string_view call_id, Content content, bool failed) {
  start();
  close_questions();
  close_reply();
  results_.push_back({call_id, std::move(content), failed});
}

void History::next_reply() {
  if (calls_.empty()) close_reply();
  open_reply();
}

void History::reasoning(std::string_view text) {
  open_reply();
  if (!is_blank(text)) reasoning_ += text;
}

void History::say(std::string_view text) {
  open_reply();
  if (!is_blank(text)) text_ += text;
}

void History::call(std::string_view id, std::string_view name, std::string_view arguments) {
  open_reply();
  const std::string function = json::Object().escaped("name", name).escaped("arguments", arguments).str();
  calls_.add(json::Object().escaped("id", id).escaped("type", "function").raw("function", function));
  call_ids_.push_back(id);
}

std::string History::finish() {
  start();
  close_questions();
  close_reply();
  close_results();
  return messages_.str();
}

void History::start() {
  if (std::exchange(started_, true)) return;
  if (!opening_.empty()) add("system", Content(opening_));
  if (!second_opening_.empty()) add("system", Content(second_opening_));
}

void History::close_questions() {
  if (std::exchange(joins_questions_, false) && !questions_.empty()) {
    Content joined;
    for (Content& question : questions_) {
      for (Content::Part& part : question.parts_)
        part.is_image ? joined.image(std::move(part.text)) : joined.text(part.text);
    }
    questions_ = {std::move(joined)};
  }
  for (const Content& question : questions_) add("user", question);
  questions_.clear();
}

void History::open_reply() {
  if (std::exchange(replying_, true)) return;
  start();
  close_questions();
  close_results();
}

void History::close_reply() {
  if (!std::exchange(replying_, false)) return;
  json::Object message;
  message.escaped("role", "assistant").escaped("content", std::exchange(text_, {}));
  if (!reasoning_.empty()) message.escaped("reasoning_content", std::exchange(reasoning_, {}));
  if (!calls_.empty()) message.raw("tool_calls", std::exchange(calls_, {}).str());
  messages_.add(message);
}

void History::order_results() {
  if (results_.size() < 2) return;
  std::map<std::string_view, std::size_t> places;
  for (const std::string_view id : call_ids_) {
    if (!places.emplace(id, places.size()).second) return;  // with repeated ids, only their order pairs them
  }
  std::ranges::stable_sort(results_, {}, [&](const Result& result) {
    const auto place = places.find(result.call_id);
    return place == places.end() ? places.size() : place->second;
  });
}

void History::close_results() {
  order_results();
  Content images;
  std::size_t count = 0;
  for (Result& result : results_) {
    Content text;
    for (Content::Part& part : result.content.parts_) {
      if (part.is_image) {
        const std::string label = std::string(tool_image_label) + std::to_string(++count);
        text.text(label + ", shown below]");
        images.text(label + "]");
        images.image(std::move(part.text));
      } else {
        text.text(part.text);
      }
    }
    std::string& shown = text.empty() ? result.content.blank_ : text.parts_.front().text;
    if (result.failed) shown.insert(0, "Error: ");
    messages_.add(
        json::Object().escaped("role", "tool").escaped("tool_call_id", result.call_id).escaped("content", shown));
  }
  if (!images.empty()) add("user", images);
  for (const Content& held : held_system_) add("system", held);
  results_.clear();
  call_ids_.clear();
  held_system_.clear();
}

void History::add(std::string_view role, const Content& content) {
  messages_.add(json::Object().escaped("role", role).raw("content", content.str()));
}

}  // namespace warmline::translation
