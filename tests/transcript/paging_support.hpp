#pragma once

#include <map>
#include <string>
#include <vector>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "transcript/json/text.hpp"
#include "transcript/json/writer.hpp"
#include "transcript/paging/pager.hpp"

namespace warmline::paging::support {

using Messages = std::vector<std::string>;
using Facts = std::map<int, std::string>;

// Lines of words that no test asks for, with `facts` in place of some.
inline std::string notes(const Facts& facts, int lines = 400, int salt = 0) {
  std::string text;
  for (int i = 0; i < lines; ++i) {
    const auto fact = facts.find(i);
    text += fact != facts.end() ? fact->second : fmt::format("entry q{} filler padding stuffing wadding z{}", i, salt);
    if (i + 1 < lines) text += '\n';
  }
  return text;
}

inline std::string said(std::string_view role, std::string_view text) {
  return json::Object().text("role", role).text("content", text).str();
}
inline std::string user(std::string_view text) { return said("user", text); }
inline std::string reply(std::string_view text = "Done.") { return said("assistant", text); }

inline std::string call(std::string_view id, std::string_view name = "read", std::string_view arguments = "{}") {
  const json::Object function = json::Object().text("name", name).text("arguments", arguments);
  return json::Object().text("id", id).raw("function", function.str()).str();
}
inline std::string calls(const Messages& list) {
  return fmt::format(R"({{"role":"assistant","tool_calls":[{}]}})", fmt::join(list, ","));
}
inline std::string result(std::string_view id, std::string_view text) {
  return json::Object().text("role", "tool").text("tool_call_id", id).text("content", text).str();
}

inline Messages operator+(Messages messages, const Messages& more) {
  messages.insert(messages.end(), more.begin(), more.end());
  return messages;
}

struct Served : Decision {
  std::string request;
  Messages contents;  // of each message that the worker would get, as plain text
  Key key;            // of that transcript

  [[nodiscard]] bool is_whole() const { return body.empty(); }
};

// What the pipeline does around page(), with a token for each byte and with the stores in memory.
class Rig {
 public:
  Rig() {
    world.count_tokens = [](std::string_view text) { return json::unescape(text).size(); };
    world.known_links = [this](std::string_view body) { return known(body.empty() ? request_ : std::string(body)); };
  }

  // Pages a request, and then records it as served.
  Served send(const Messages& messages, bool paging_on = true) {
    request_ = fmt::format(R"({{"x": 1.50, "tools":{},"messages":[{}]}})", tools, fmt::join(messages, ", "));
    Served served{paging_on ? decide() : Decision{}, request_};
    const Keyed keyed(served.is_whole() ? request_ : served.body, *this);
    for (const Message& message : keyed.transcript.messages()) {
      std::string& content = served.contents.emplace_back(message.content.text());
      for (const json::Value part : message.content) content += part_text(part).text();
    }
    for (const Link& link : keyed.canonical.links) links_[served.key = link.key] = true;
    return served;
  }

  Settings settings{.min_tokens = 8000};
  Surroundings world;
  DriftRules rules;
  std::string tools = "[]";
  std::string tenant = "a";
  std::string model = "m";
  std::string template_id = "t";
  std::map<Key, View> views;

 private:
  struct Keyed {
    Keyed(std::string text, const Rig& rig)
        : body(std::move(text)),
          outline(body),
          transcript(outline.root(), 100),
          canonical(canonicalize(transcript, rig.hasher_, rig.rules, rig.tenant, rig.model)) {}
    std::string body;
    json::Outline outline;
    Transcript transcript;
    Canonical canonical;
  };

  [[nodiscard]] std::size_t known(const std::string& body) const {
    const Keyed keyed(body, *this);
    std::size_t count = 0;
    for (const Link& link : keyed.canonical.links) count += links_.count(link.key);
    return count;
  }

  Decision decide() {
    const Keyed keyed(request_, *this);
    const std::vector<Key> keys = view_keys(keyed.canonical, hasher_, template_id, settings.context);
    View stored;
    for (const Key key : keys) stored = views.contains(key) ? views[key] : stored;
    Decision decision = page({keyed.transcript, keyed.canonical, rules}, keys, stored, hasher_, settings, world);
    for (const Key key : decision.ends_views ? keys : std::vector<Key>()) views.erase(key);
    if (!decision.grown.empty()) views[decision.grown.back().turn] = decision.grown;
    return decision;
  }

  Hasher hasher_{"secret"};
  std::string request_;
  std::map<Key, bool> links_;
};

}  // namespace warmline::paging::support
