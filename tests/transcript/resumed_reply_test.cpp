#include "transcript/stream/resumed_reply.hpp"

#include <random>

#include <fmt/format.h>
#include <gmock/gmock.h>

#include "base/error.hpp"
#include "transcript/json/document.hpp"
#include "transcript/json/writer.hpp"

namespace warmline {
namespace {

std::string chunk_of(std::string_view delta, std::string_view rest = "") {
  return fmt::format(R"({{"id":"second","choices":[{{"index":0,"delta":{}{}}}]}})", delta, rest);
}

std::string text_chunk(std::string_view field, std::string_view text) {
  return chunk_of(json::Object().escaped(field, text).str());
}

const std::string last_chunk = chunk_of("{}", R"(,"finish_reason":"stop")");

// The chunks of what is left of a reply after so much of its reasoning and text, cut at random places.
std::vector<std::string> stream_of(const Reply& reply, std::size_t thought, std::size_t said, std::mt19937& random) {
  std::vector<std::string> chunks;
  const auto cut = [&](std::string_view text, const auto& write) {
    for (std::size_t size = 0; !text.empty(); text.remove_prefix(size))
      chunks.push_back(write(text.substr(0, size = std::min<std::size_t>(1 + (random() % 4), text.size()))));
  };
  cut(std::string_view(reply.reasoning).substr(thought),
      [](auto text) { return text_chunk("reasoning_content", text); });
  cut(std::string_view(reply.content).substr(said), [](auto text) { return text_chunk("content", text); });
  for (std::size_t i = 0; i < reply.calls.size(); ++i) {
    chunks.push_back(chunk_of(fmt::format(R"({{"tool_calls":[{{"index":{},"id":"{}","function":{{"name":"{}"}}}}]}})",
                                          i, random(), reply.calls[i].name)));
    cut(reply.calls[i].arguments, [&](auto text) {
      return chunk_of(fmt::format(R"({{"tool_calls":[{{"index":{},"function":{{"arguments":"{}"}}}}]}})", i, text));
    });
  }
  return chunks;
}

// A client that has heard the start of a reply, and hears the rest through a ResumedReply.
struct Listener {
  explicit Listener(Reply begun, const Resumption& from = {})
      : heard(std::move(begun)), resumed(heard, R"({"id":"first"})") {
    resumed.start(from);
  }

  std::string hear(const std::string& text) {
    const json::Document chunk(text);
    own.absorb(chunk.root());
    const std::optional<std::string> passed = resumed.absorb(chunk.root(), own);
    if (!passed) return {};
    const json::Document sent(*passed);
    EXPECT_EQ(sent["id"].escaped(), "first");
    heard.absorb(sent.root());
    return *passed;
  }

  Reply heard;
  Reply own;
  ResumedReply resumed;
};

TEST(ResumedReply, GivesTheWholeReplyOnceWhereverItBreaksAndHoweverItIsCut) {
  const Reply whole{
      .content = "the text", .reasoning = "a thought", .calls = {{"", "read", "[1, 2]"}, {"", "ls", "[]"}}};
  std::mt19937 random(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp)
  for (int round = 0; round < 500; ++round) {
    const std::vector<std::string> first = stream_of(whole, 0, 0, random);
    Reply begun;
    for (const std::string& text : std::span(first).first(1 + (random() % first.size())))
      begun.absorb(json::Document(text).root());
    const bool has_text = random() % 2 == 0;
    Listener client(begun, {.has_text = has_text});
    for (const std::string& text :
         stream_of(whole, has_text ? begun.reasoning.size() : 0, has_text ? begun.content.size() : 0, random))
      client.hear(text);
    client.hear(last_chunk);

    Reply expected = whole;
    ASSERT_EQ(client.heard.calls.size(), 2U);
    for (std::size_t i = 0; i < 2; ++i)
      expected.calls[i].id = (i < begun.calls.size() ? begun : client.own).calls[i].id;
    EXPECT_EQ(client.heard.message(), expected.message());
    EXPECT_EQ(client.resumed.whole().message(), expected.message());
  }
}

TEST(ResumedReply, RefusesAStreamThatDiffersEndsEarlyOrAddsToAFinishedPart) {
  EXPECT_THROW(Listener({.content = "one"}).hear(text_chunk("content", "two")), Error);
  EXPECT_THROW(Listener({.content = "one"}).hear(last_chunk), Error);
  const Reply calling{.content = "one", .calls = {{"id", "read", "["}}};
  EXPECT_THROW(Listener(calling, {.has_text = true}).hear(text_chunk("content", " more")), Error);
}

TEST(ResumedReply, RefusesAnEngineThatHasLostItsPlace) {
  EXPECT_THROW(Listener({.content = "one"}, {.has_text = true}).hear(text_chunk("reasoning", "two")), Error);
  Listener thinking({.reasoning = "one"}, {.has_text = true, .end_of_reasoning = 7});
  EXPECT_THROW(thinking.hear(text_chunk("content", "two")), Error);
  Listener done({.reasoning = "one"}, {.has_text = true, .end_of_reasoning = 7});
  done.own.ids.sampled = {7};
  EXPECT_NE(done.hear(text_chunk("content", "two")), "");
  Listener ignored({.content = "one"}, {.has_text = true, .prompt_tokens = 3});
  ignored.own.ids.prompt = {1, 2};
  EXPECT_THROW(ignored.hear(text_chunk("content", "one")), Error);
}

TEST(ResumedReply, CountsTheBegunTextAsOutput) {
  Listener client({.content = "one"}, {.has_text = true, .tokens = 10, .reasoning_tokens = 4, .framing_tokens = 2});
  client.hear(last_chunk);
  const std::string usage = client.hear(
      R"({"choices":[],"usage":{"prompt_tokens":112,"completion_tokens":5,"total_tokens":117,"reasoning_tokens":0,)"
      R"("prompt_tokens_details":{"cached_tokens":111}}})");
  EXPECT_THAT(usage, testing::HasSubstr(R"({"prompt_tokens":100,"completion_tokens":15,"total_tokens":115,)"
                                        R"("reasoning_tokens":4,"prompt_tokens_details":{"cached_tokens":100}})"));
}

bool goes_on_from_text(std::string_view members, std::string_view last_role = "user") {
  const json::Document request(fmt::format(R"({{"messages":[{{"role":"{}","content":"a"}}]{}}})", last_role, members));
  return can_go_on_from_text(Transcript(request.root(), 10));
}

TEST(ResumedReply, StartsOverUnderAGrammarAndAfterAPrefill) {
  EXPECT_TRUE(goes_on_from_text(R"(,"tool_choice":"auto","response_format":{"type":"text"},"echo":false)"));
  EXPECT_FALSE(goes_on_from_text("", "assistant"));
  for (const char* members : {R"(,"tool_choice":"required")", R"(,"tool_choice":{"type":"function"})",
                              R"(,"response_format":{"type":"json_object"})", R"(,"structured_outputs":{})"})
    EXPECT_FALSE(goes_on_from_text(members)) << members;
}

}  // namespace
}  // namespace warmline
