#pragma once

#include <array>
#include <random>
#include <string>
#include <string_view>
#include <vector>

#include <gtest/gtest.h>

#include "transcript/dialects/reply_writer.hpp"
#include "transcript/json/text.hpp"
#include "transcript/json/writer.hpp"
#include "transcript/stream/sse.hpp"

namespace warmline::translation {

using Strings = std::vector<std::string>;

inline const std::string test_id = "0123456789abcdef0123456789abcdef";

// The JSON at a path such as "messages.0.content", or "" if there is none.
inline std::string at(const std::string& text, std::string_view path) {
  const json::Outline outline(text);
  json::Value value = outline.root();
  while (!path.empty()) {
    const std::string step(path.substr(0, path.find('.')));
    path.remove_prefix(std::min(path.size(), step.size() + 1));
    json::Value next = value[step];
    std::size_t index = 0;
    for (const json::Value element : value.is_array() ? value : json::Value()) {
      if (std::to_string(index++) == step) next = element;
    }
    value = next;
  }
  return std::string(value.raw());
}

inline std::string text_at(const std::string& text, std::string_view path) {
  const std::string wrapped = "[" + at(text, path) + "]";
  return json::Outline(wrapped).root().first().text();
}

// Each chat message as "role: content".
inline Strings turns(const std::string& chat_body) {
  const json::Outline body(chat_body);
  Strings list;
  for (const json::Value message : body["messages"]) {
    const json::Value content = message["content"];
    list.push_back(message["role"].text() + ": " + (content.is_string() ? content.text() : std::string(content.raw())));
  }
  return list;
}

// The field that `translate` refuses `request` for.
std::string refused_field(auto translate, const std::string& request) {
  try {
    translate(request);
  } catch (const Error& error) {
    EXPECT_EQ(error.status(), 400);
    return error.param();
  }
  return "nothing";
}

inline std::string delta(const std::string& members) { return R"({"choices":[{"delta":{)" + members + "}}]}"; }

inline std::string call_delta(std::size_t index, const std::string& name, const std::string& arguments) {
  json::Object call;
  call.number("index", index).raw("function", json::Object().text("name", name).text("arguments", arguments).str());
  if (!name.empty()) call.text("id", "c" + std::to_string(index));
  return delta(R"("tool_calls":[)" + call.str() + "]");
}

inline std::string finish(const std::string& reason) { return R"({"choices":[{"finish_reason":")" + reason + "\"}]}"; }

inline const std::string usage_chunk =
    R"({"usage":{"prompt_tokens":100,"completion_tokens":7,"prompt_tokens_details":{"cached_tokens":90}}})";

inline Strings full_turn() {
  return {delta(R"("reasoning_content":"Hm.")"),
          delta(R"("content":"On ")"),
          delta(R"("content":"it.")"),
          call_delta(0, "read", R"({"n":)"),
          call_delta(0, "", "1}"),
          finish("tool_calls"),
          usage_chunk};
}

inline Reply assembled(const Strings& chunks) {
  Reply reply;
  for (const std::string& chunk : chunks) reply.absorb(json::Outline(chunk).root());
  return reply;
}

// The data of each event, which must lie on one line and repeat the event's name.
inline Strings events_of(const std::string& stream) {
  EventReader reader;
  reader.feed(stream);
  Strings events;
  while (const auto event = reader.next()) {
    const std::string& data = events.emplace_back(event->data);
    EXPECT_EQ(event->raw, "event: " + text_at(data, "type") + "\ndata: " + data + "\n\n");
  }
  return events;
}

// An empty chunk stands for a keep-alive.
inline Strings streamed(ReplyWriter& writer, const Strings& chunks) {
  std::string out;
  Reply reply;
  writer.begin({}, out);
  for (const std::string& chunk : chunks) {
    if (chunk.empty()) {
      writer.keep_alive(out);
      continue;
    }
    const json::Outline parsed(chunk);
    reply.absorb(parsed.root());
    writer.chunk(chunk, parsed.root(), reply, out);
  }
  writer.end(reply, out);
  return events_of(out);
}

inline Strings types_of(const Strings& events) {
  Strings types;
  for (const std::string& event : events) types.push_back(text_at(event, "type"));
  return types;
}

// The chunks of a reply whose reasoning, text and calls to `tools` are interleaved at random.
inline Strings random_turn(unsigned seed, const Strings& tools) {
  static const std::array<std::string, 8> pieces = {"word", " ", "\n", "\"", "\\n", "é", "}", "\t\x01"};
  std::mt19937 random(seed);
  const auto piece = [&] { return pieces.at(random() % pieces.size()); };
  Strings chunks;
  Strings unsent;  // of each call's arguments
  for (auto steps = random() % 16; steps > 0; --steps) {
    const auto step = random() % 8;
    if (step < 5) {
      chunks.push_back(delta(json::Object().text(step < 2 ? "reasoning_content" : "content", piece()).members()));
    } else if (step == 5 || unsent.empty()) {
      chunks.push_back(call_delta(unsent.size(), tools.at(random() % tools.size()), ""));
      unsent.push_back(R"({"input":"})" + json::quote(piece()).substr(1) + "}");
    } else {
      const std::size_t index = random() % unsent.size();
      const std::size_t bytes = unsent[index].starts_with('{') ? 11 : unsent[index].size();
      chunks.push_back(call_delta(index, "", unsent[index].substr(0, bytes)));
      unsent[index].erase(0, bytes);
    }
  }
  for (std::size_t index = 0; index < unsent.size(); ++index) chunks.push_back(call_delta(index, "", unsent[index]));
  chunks.push_back(finish(unsent.empty() ? "stop" : "tool_calls"));
  return chunks;
}

// An assistant message, but for the whitespace that ends its texts.
inline std::string trimmed_reply(const std::string& message) {
  const json::Outline parsed(message);
  json::Object out(parsed.root(), {"content", "reasoning_content"});
  for (const char* name : {"content", "reasoning_content"}) out.escaped(name, json::trim_back(parsed[name].escaped()));
  return out.str();
}

// `chat_body` must hold the reply that `chunks` make between two user messages.
inline void expect_replay(const std::string& chat_body, const Strings& chunks) {
  ASSERT_EQ(turns(chat_body).size(), 3U) << chat_body;
  EXPECT_EQ(trimmed_reply(at(chat_body, "messages.1")), trimmed_reply(assembled(chunks).message()));
}

}  // namespace warmline::translation
