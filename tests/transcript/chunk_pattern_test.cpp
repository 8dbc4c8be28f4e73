#include "transcript/stream/chunk_pattern.hpp"

#include <array>
#include <random>

#include <gtest/gtest.h>

#include "transcript/stream/sse.hpp"

namespace warmline {
namespace {

// Reads each event in both ways, and expects the same reply.
struct Stream {
  // True if the event fitted the pattern.
  bool take(const std::string& data) {
    events.feed("data: " + data + "\n\n");
    const Event event = events.next().value_or(Event());
    const json::Outline outline = json::Outline::lenient(event.data);
    parsed.absorb(outline.root());
    const bool fitted = pattern.absorb(event.raw, quick);
    if (!fitted) {
      quick.absorb(outline.root());
      pattern.learn(event.raw, outline.root(), quick);
    }
    EXPECT_TRUE(!fitted || outline.root()) << data;
    EXPECT_EQ(quick.message() + quick.finish_reason, parsed.message() + parsed.finish_reason) << data;
    return fitted;
  }

  EventReader events;
  ChunkPattern pattern;
  Reply parsed;
  Reply quick;
};

std::string with(std::string chunk, std::string_view text) { return chunk.replace(chunk.find('@'), 1, text); }

constexpr std::array text_chunks{
    R"({"id":"c","choices":[{"index":0,"delta":{"content":"@"},"finish_reason":null}]})",
    R"({"choices":[{"delta":{"content":null,"reasoning_content":"@"}}]})",
    R"({"choices":[{"delta":{"reasoning":"@"}}]})",
    R"({"choices":[{"delta":{"tool_calls":[{"index":0,"function":{"arguments":"@"}}]}}]})"};

TEST(ChunkPattern, ReadsTextReasoningAndArgumentsWithoutParsing) {
  for (const char* chunk : text_chunks) {
    Stream stream;
    EXPECT_FALSE(stream.take(with(chunk, "first")));
    for (const char* text : {"a", " two words", "\\n", "\\\"", "é"})
      EXPECT_TRUE(stream.take(with(chunk, text))) << text;
  }
}

TEST(ChunkPattern, LeavesChunksWithLogprobsToTheParser) {
  const std::string chunk = R"({"choices":[{"delta":{"content":"a"},"logprobs":{"content":[{"logprob":0}]}}]})";
  Stream stream;
  stream.take(chunk);
  EXPECT_FALSE(stream.take(chunk));
}

TEST(ChunkPattern, GivesTheReplyThatParsingGives) {
  std::vector<std::string> chunks{
      R"({"choices":[{"delta":{"content":"@","reasoning":"also"}}]})",
      R"({"choices":[{"delta":{"reasoning_content":"@","reasoning":"also"}}]})",
      R"({"choices":[{"delta":{"reasoning_content":"first","reasoning":"@"}}]})",
      R"({"choices":[{"index":1,"delta":{"content":"@"}}]})",
      R"({"choices":[{"delta":{"content":"@"}},{"delta":{"content":"more"}}]})",
      R"({"choices":[{"delta":{"content":"@"},"finish_reason":"stop"}]})",
      R"({"choices":[{"delta":{"content":"@"},"message":{"content":"whole"}}]})",
      "{\"choices\":\ndata: [{\"delta\":{\"content\":\"@\"}}]}",
      R"({"choices":[{"delta":{"tool_calls":[{"index":1,"function":{"arguments":"@"}}]}}]})",
      R"({"choices":[{"delta":{"tool_calls":[{"function":{"arguments":"@"}}]}}]})",
      R"({"choices":[{"delta":{"tool_calls":[{"index":0,"id":"a","function":{"name":"f","arguments":"@"}}]}}]})",
      R"({"choices":[{"delta":{"tool_calls":[{"index":0,"id":"b","function":{"name":"g","arguments":"@"}}]}}]})"};
  chunks.insert(chunks.end(), text_chunks.begin(), text_chunks.end());
  constexpr std::array texts{"a",  "word", "",   "\\n",  "\\\\", "\\u00e9", "é",           "\\/",
                             "\\", "\"",   "\t", "\xc3", "\\x",  "\\ud83d", R"(","z":"y)", R"(","reasoning":"y)"};
  std::size_t fitted = 0;
  for (unsigned seed = 0; seed < 200 && !HasFailure(); ++seed) {
    std::mt19937 random(seed);
    Stream stream;
    for (int run = 0; run < 8; ++run) {
      const std::string& chunk = chunks[random() % chunks.size()];
      for (int i = 0; i < 6; ++i) fitted += stream.take(with(chunk, texts.at(random() % texts.size()))) ? 1 : 0;
    }
  }
  EXPECT_GT(fitted, 200U);
}

}  // namespace
}  // namespace warmline
