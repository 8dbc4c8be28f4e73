// A recognized history must give what parsing and keying it from the start gives.
#include "transcript/keys/recognizer.hpp"

#include <random>

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <gtest/gtest.h>

#include "base/error.hpp"

namespace warmline {
namespace {

constexpr std::size_t small_block = 32;

void describe(json::Value value, std::string& out) {
  out += fmt::format("({} {}|{}|{}", static_cast<int>(value.kind()), value.name(), value.raw(), value.escaped());
  for (const json::Value child : value) describe(child, out);
  out += ')';
}

// The repaired text, its outline and its links, or the error.
template <typename Read>
std::string outcome(Read read) {
  std::string out;
  try {
    for (const Link& link : read(out).links) {
      out += fmt::format("\n{} {} {} {} {} {} {} {} {}", static_cast<int>(link.role), link.first, link.count,
                         link.digest.hex(), link.key.hex(), link.reasoning.hex(), link.sent.hex(), link.masked,
                         link.media);
    }
  } catch (const Error& error) {
    out += error.what();
  }
  return out;
}

struct Reader {
  explicit Reader(std::size_t max_bytes = 1 << 24) : recognizer(hasher, max_bytes, small_block) {}

  // Returns how many messages were recognized.
  std::size_t read(const std::string& body, const DriftRules& with, std::string_view tenant = "t") {
    std::size_t recognized = 0;
    const std::string quick = outcome([&](std::string& out) {
      std::string text = body;
      Recognizer::Reading reading(recognizer, text, "messages", depth, tenant);
      recognized = reading.recognized();
      describe(reading.outline().root(), out = text);
      return reading.canonicalize(Transcript(reading.outline().root(), 1000), with, tenant, "m");
    });
    const std::string whole = outcome([&](std::string& out) {
      std::string text = body;
      const json::Outline outline = json::Outline::repairing(text, depth);
      describe(outline.root(), out = text);
      return canonicalize(Transcript(outline.root(), 1000), hasher, with, tenant, "m");
    });
    EXPECT_EQ(quick, whole) << body;
    return recognized;
  }
  std::size_t read(const std::string& body) { return read(body, rules); }

  std::size_t depth = json::default_depth;
  DriftRules rules;
  Hasher hasher{"secret"};
  Recognizer recognizer;
};

std::string random_message(std::mt19937& random) {
  const auto pick = [&](std::initializer_list<const char*> among) { return among.begin()[random() % among.size()]; };
  std::string text;
  for (std::size_t count = random() % 5; count > 0; --count)
    text += pick({"word ", "\\n", "\\u00e9", "é", "\\/", "\\ud83d", "\\\"", "<r>mind</r>", "\\\"messages\\\":["});
  const std::string id = std::to_string(random() % 2);
  const std::string call = R"({"id":")" + id + R"(","function":{"name":"f","arguments":"{\"n\":1}"}})";
  const std::array<std::string, 8> messages{
      R"({"role":"user","content":")" + text + "\"}",
      R"({"r\u006fle": "user", "content": [{"type": "text", "text": ")" + text + R"("}, {"type": "image"}]} )",
      R"({"role":"user","content":"<r>mind</r>"})",
      R"({"role":"system","content":"x-anthropic-billing-header: 1\n)" + text + "\"}",
      R"({"role":"assistant","content":")" + text + "\"}",
      R"({"role":"assistant","reasoning":")" + text + "\"}",
      R"( {"role":"assistant","content":null,"tool_calls":[)" + call + "]}",
      R"({"role":"tool","tool_call_id":")" + id + R"(","content":")" + text + "\"}"};
  return messages.at(random() % messages.size());
}

std::string body_of(const std::vector<std::string>& messages, std::string_view before = "",
                    std::string_view after = "") {
  return fmt::format(R"({{{}"messages":[{}]{}}})", before, fmt::join(messages, ","), after);
}

std::vector<std::string> chat(std::size_t count, std::string_view topic = "something") {
  std::vector<std::string> messages;
  for (std::size_t i = 0; i < count; ++i)
    messages.push_back(
        fmt::format(R"({{"role":"{}","content":"{} {}"}})", i % 2 == 0 ? "user" : "assistant", topic, i));
  return messages;
}

TEST(Recognizer, ChangesNoResultWhileConversationsGrowForkAndBreak) {
  const DriftRules reminders({}, {"<r>.*?</r>"}, false);
  const std::array<std::string_view, 4> fields{
      "", R"("seed":1,)", R"("tools":[{"function":{"name":"f","parameters":{"properties":{"n":{"default":1}}}}}],)",
      R"("reasoning_effort":"low",)"};
  std::size_t recognized = 0;
  for (unsigned seed = 0; seed < 40 && !HasFailure(); ++seed) {
    std::mt19937 random(seed);
    Reader reader;
    std::vector<std::string> messages;
    for (int turn = 0; turn < 30; ++turn) {
      if (random() % 6 == 0) messages.resize(random() % (messages.size() + 1));
      for (std::size_t count = 1 + (random() % 3); count > 0; --count) messages.push_back(random_message(random));
      if (random() % 8 == 0) messages[random() % messages.size()] = random_message(random);
      std::string body = body_of(messages, fields.at(random() % 5 == 0 ? random() % 4 : seed % 4));
      if (random() % 4 == 0) body[random() % body.size()] = "\"\\{}[],: x\xff"[random() % 11];
      recognized += reader.read(body, (random() % 8 == 0) == (seed % 2 == 0) ? reminders : reader.rules);
    }
  }
  EXPECT_GT(recognized, 3000U);
}

TEST(Recognizer, ParsesLittleMoreThanWhatIsNew) {
  Reader reader;
  EXPECT_EQ(reader.read(body_of(chat(20))), 0U);
  for (std::size_t count = 22; count < 60; count += 2)
    EXPECT_GE(reader.read(body_of(chat(count), fmt::format(R"("max_tokens":{},)", count * count))),
              count - 4 - (count / 32));
}

TEST(Recognizer, FindsTheStartOfAHistoryWhoseEndHasChanged) {
  Reader reader;
  std::vector<std::string> messages = chat(50);
  reader.read(body_of(messages));
  messages[40] = R"({"role":"user","content":"edited"})";
  const std::size_t recognized = reader.read(body_of(messages));
  EXPECT_GE(recognized, 38U);
  EXPECT_LE(recognized, 40U);
}

TEST(Recognizer, KeepsTenantsApartAndForgetsWhenCleared) {
  Reader reader;
  const std::string body = body_of(chat(20));
  reader.read(body, reader.rules, "a");
  EXPECT_EQ(reader.read(body, reader.rules, "b"), 0U);
  EXPECT_GT(reader.read(body, reader.rules, "a"), 0U);
  reader.recognizer.clear();
  EXPECT_EQ(reader.read(body, reader.rules, "a"), 0U);
}

TEST(Recognizer, IsNotMisledByKnownBytesInAnotherPlace) {
  Reader reader;
  const std::string known = body_of(chat(20));
  reader.read(known);
  EXPECT_EQ(reader.read(body_of(chat(3, "other"), "\"deep\":" + known + ",")), 0U);
  const std::string list = known.substr(1, known.size() - 2);
  reader.read(body_of(chat(3, "other"), R"("x\)" + list + ","));
  reader.read(body_of(chat(20), "", "," + list));
  reader.read(known.substr(0, known.size() - 2));
  reader.read("[" + known + "]");
}

TEST(Recognizer, AppliesALoweredDepthLimitToAKnownHistory) {
  Reader reader;
  std::vector<std::string> messages = chat(20);
  messages[1] = R"({"role":"user","z":[[[[[]]]]]})";
  reader.read(body_of(messages));
  reader.depth = 5;
  EXPECT_EQ(reader.read(body_of(messages)), 0U);
}

TEST(Recognizer, StaysWithinItsSizeAndKeepsTheLatest) {
  constexpr std::size_t limit = 40'000;
  Reader reader(limit);
  for (int conversation = 0; conversation < 50; ++conversation) {
    reader.read(body_of(chat(20, std::to_string(conversation))));
    EXPECT_LE(reader.recognizer.size_bytes(), limit);
  }
  EXPECT_GT(reader.read(body_of(chat(20, "49"))), 0U);
  EXPECT_EQ(reader.read(body_of(chat(20, "0"))), 0U);
}

TEST(Recognizer, KeepsOneEntryForAGrowingConversation) {
  Reader grown;
  for (std::size_t count = 2; count <= 40; count += 2) grown.read(body_of(chat(count)));
  Reader once;
  once.read(body_of(chat(40)));
  EXPECT_EQ(grown.recognizer.size_bytes(), once.recognizer.size_bytes());
}

}  // namespace
}  // namespace warmline
