// What passes between client and worker: the request's checks, the worker's body, its stream and its reply.
#include <gtest/gtest.h>

#include "base/error.hpp"
#include "transcript/dialects/chat_writer.hpp"
#include "transcript/replay_habit.hpp"
#include "transcript/splice.hpp"
#include "transcript/stream/reply.hpp"
#include "transcript/stream/sse.hpp"
#include "transcript/worker_body.hpp"

namespace warmline {
namespace {

Reply streamed(std::initializer_list<std::string_view> deltas) {
  Reply reply;
  for (const std::string_view delta : deltas) {
    const std::string chunk = R"({"choices":[{"index":0,"delta":)" + std::string(delta) + "}]}";
    reply.absorb(json::Outline(chunk).root());
  }
  return reply;
}

// "id name arguments;" for each call that these parts make.
std::string calls_of(std::initializer_list<std::string_view> parts) {
  Reply reply;
  for (const std::string_view part : parts) {
    const std::string chunk = R"({"choices":[{"delta":{"tool_calls":[)" + std::string(part) + "]}}]}";
    reply.absorb(json::Outline(chunk).root());
  }
  std::string out;
  for (const ReplyCall& call : reply.calls) out += call.id + " " + call.name + " " + call.arguments + ";";
  return out;
}

Usage usage_of(std::string_view response) {
  Reply reply;
  reply.absorb(json::Outline(response).root());
  return reply.usage;
}

std::string folded(std::string_view messages) { return fold_system_messages(std::span(&messages, 1)); }

TEST(WorkerError, NeverBlamesTheClientForTheWorkersKey) {
  const Error error = worker_error(401, R"({"error":{"message":"sesame is wrong"}})");
  EXPECT_EQ(error.status(), 502);
  EXPECT_STREQ(error.what(), "the worker refused its api_key");
}

TEST(Transcript, NamesTheFieldAtFault) {
  for (const auto& [request, field] :
       {std::pair("{}", "messages"),
        {R"({"messages":[]})", "messages"},
        {R"({"messages":"hi"})", "messages"},
        {R"({"messages":[{"role":"user"},{"role":"user"},{"role":"user"}]})", "messages"},
        {R"({"messages":[{"role":"user"},5]})", "messages[1]"},
        {R"({"messages":[{"content":"hi"}]})", "messages[0].role"},
        {R"({"messages":[{"role":"user","content":5}]})", "messages[0].content"},
        {R"({"messages":[{"role":"assistant","tool_calls":[1]}]})", "messages[0].tool_calls"},
        {R"({"messages":[{"role":"user"}],"tools":{}})", "tools"}}) {
    try {
      const json::Outline outline(request);
      const Transcript transcript(outline.root(), 2);
      ADD_FAILURE() << request << " was accepted";
    } catch (const Error& error) {
      EXPECT_EQ(error.status(), 400);
      EXPECT_EQ(error.param(), field) << request;
    }
  }
}

TEST(WorkerBody, KeepsUnknownFieldsAndDropsThoseThatTheProxyOwns) {
  const json::Outline request(R"({"id\u005fslot":3,"mine":{ "a":1.50 },"cache_prompt":false,"cache_salt":"x"})");
  EXPECT_EQ(worker_body(request.root(), {}).str(), R"({"mine":{ "a":1.50 },"cache_prompt":false})");
  EXPECT_EQ(worker_body(json::Outline(R"({"id_slot":1})").root(), {}).str(), "{}");
}

TEST(WorkerBody, AppliesEditsAndSendsLongRunsFromWhereTheyLie) {
  const json::Outline request(R"({"messages":[0],"tools":[1],"n":2,"stream":true})");
  const std::string long_run(2000, '7');
  const std::array<std::string_view, 2> runs{long_run, "8"};
  const Rope body = worker_body(request.root(), {runs, "[9]", {{"n", ""}, {"stream", "false"}, {"id_slot", "0"}}});
  EXPECT_EQ(body.str(), R"({"messages":[)" + long_run + R"(,8],"tools":[9],"stream":false,"id_slot":0})");
  EXPECT_EQ(body.size(), body.str().size());
  EXPECT_TRUE(body.pieces().at(1).data() == long_run.data());
}

TEST(WorkerBody, FoldsALateSystemMessageIntoItsNeighbourAndNeverHoistsIt) {
  const std::string top = R"({"role":"system","content":"top"},)";
  const std::string late = R"({"role":"system","content":"late"})";
  const std::string user = R"({"role":"user","content":"u"})";
  const std::string reply = R"({"role":"assistant","content":"a"})";
  EXPECT_EQ(folded(top + user + "," + late + "," + reply), top + R"({"role":"user","content":"u\n\nlate"},)" + reply);
  EXPECT_EQ(folded(reply + "," + late + "," + user), reply + R"(,{"role":"user","content":"late\n\nu"})");
  EXPECT_EQ(folded(reply + "," + late), reply + R"(,{"role":"user","content":"late"})");
}

TEST(EventReader, GivesTheSameEventsHoweverTheBytesAreSplit) {
  const std::string stream =
      "data: one\n\n: ping\n\nevent: e\r\ndata:two\r\ndata: 2\r\ndata:\r\n\r\ndata: [DONE]\n\ndata: cut";
  const std::vector<std::string> expected{"one", "", "two\n2\n", "[DONE]"};
  for (std::size_t a = 0; a <= stream.size(); ++a) {
    for (std::size_t b = a; b <= stream.size(); ++b) {
      EventReader reader;
      std::vector<std::string> data;
      std::string relayed;
      for (const std::string& piece : {stream.substr(0, a), stream.substr(a, b - a), stream.substr(b)}) {
        reader.feed(piece);
        while (const auto event = reader.next()) {
          data.emplace_back(event->data);
          relayed += event->raw;
        }
      }
      ASSERT_EQ(data, expected) << "split at " << a << " and " << b;
      ASSERT_EQ(relayed + "data: cut", stream);
      ASSERT_EQ(reader.buffered(), 9);
    }
  }
}

TEST(Reply, IsTheSameStreamedOrWhole) {
  const std::string message = R"({"role":"assistant","content":"é\n","reasoning_content":"hm","tool_calls":[)"
                              R"({"id":"a","type":"function","function":{"name":"f","arguments":"{\"n\":1}"}}]})";
  Reply whole;
  const std::string response = R"({"choices":[{"finish_reason":"tool_calls","message":)" + message + "}]}";
  EXPECT_TRUE(whole.absorb(json::Outline(response).root()));
  EXPECT_TRUE(whole.complete());
  EXPECT_EQ(whole.message(), message);
  EXPECT_EQ(streamed({R"({"role":"assistant","content":null})", R"({"reasoning_content":"h"})",
                      R"({"reasoning_content":"m","content":"\u00e9"})", R"({"content":"\n"})",
                      R"({"tool_calls":[{"index":0,"id":"a","function":{"name":"f","arguments":"{\"n\""}}]})",
                      R"({"tool_calls":[{"index":0,"function":{"arguments":":1}"}}]})"})
                .message(),
            message);
}

TEST(Reply, KeepsTheWorkersNameForReasoning) {
  EXPECT_EQ(
      streamed({R"({"reasoning_content":"","reasoning":"hm"})", R"({"reasoning_content":"","content":"a"})"}).message(),
      R"({"role":"assistant","content":"a","reasoning":"hm"})");
}

TEST(Reply, TellsCallsApartHoweverAStreamNumbersThem) {
  const std::string expected = "a f 12;b g 3;";
  EXPECT_EQ(calls_of({R"({"index":1,"id":"a","function":{"name":"f","arguments":"1"}})",
                      R"({"index":4,"id":"b","function":{"name":"g","arguments":"3"}})",
                      R"({"index":1,"function":{"arguments":"2"}})"}),
            expected);
  EXPECT_EQ(calls_of({R"({"id":"a","function":{"name":"f","arguments":"1"}})", R"({"function":{"arguments":"2"}})",
                      R"({"id":"b","function":{"name":"g","arguments":"3"}})"}),
            expected);
  EXPECT_EQ(calls_of({R"({"index":0,"id":"a","function":{"name":"f","arguments":"1"}})",
                      R"({"index":0,"id":"a","function":{"name":"f","arguments":"2"}})",
                      R"({"index":0,"id":"b","function":{"name":"g","arguments":"3"}})"}),
            expected);
}

TEST(Reply, CountsOnlyModelOutputAsOutputAndOnlyTheFirstChoiceAsTheReply) {
  Reply reply;
  const auto absorb = [&](std::string_view chunk) { return reply.absorb(json::Outline(chunk).root()); };
  EXPECT_FALSE(absorb(R"({"choices":[{"delta":{"role":"assistant","content":""},"finish_reason":""}]})"));
  EXPECT_FALSE(absorb(R"({"choices":[],"prompt_progress":{"processed":5}})"));
  EXPECT_TRUE(absorb(R"({"choices":[{"index":1,"delta":{"content":"other"},"finish_reason":"stop"}]})"));
  EXPECT_TRUE(absorb(R"({"choices":[{"index":0,"delta":{},"finish_reason":"length"}]})"));
  EXPECT_EQ(reply.content, "");
  EXPECT_FALSE(reply.complete());
}

TEST(Reply, ReadsEachEnginesCachedCountAndLeavesAMissingOneUnknown) {
  const Usage timings = usage_of(R"({"timings":{"cache_n":7,"prompt_n":3,"predicted_n":2,"prompt_ms":500}})");
  EXPECT_EQ(timings.cached, 7);
  EXPECT_EQ(timings.prompt, 10);
  EXPECT_EQ(timings.completion, 2);
  EXPECT_EQ(timings.prefill_seconds, 0.5);
  EXPECT_EQ(usage_of(R"({"usage":{"prompt_tokens_details":{"cached_tokens":0}}})").cached, 0);
  EXPECT_EQ(usage_of(R"({"usage":{"timings":{"cached_prefix_tokens":4}}})").cached, 4);
  EXPECT_EQ(usage_of(R"({"usage":{"prompt_tokens":9,"prompt_tokens_details":null}})").cached, std::nullopt);
}

TEST(ReplayHabit, IsLearnedFromOneReplay) {
  using enum ReplayHabit::Thought;
  const Reply reply{.content = "Done.\\n", .reasoning = "hm", .calls = {{"a", "f", R"({\"z\":1,\"a\":2})"}}};
  const std::string sampled = reply.message();
  for (const auto thought : {kept, dropped, tagged, tagged_on_lines, bare}) {
    for (const bool tidy : {false, true}) {
      const ReplayHabit habit{.thought = thought, .trims = tidy, .sorts_arguments = tidy};
      const std::string replayed = habit.replay(reply).message();
      ReplayHabit learned{.thought = bare, .trims = !tidy, .sorts_arguments = !tidy};
      learned.learn(json::Outline(sampled).root(), json::Outline(replayed).root());
      EXPECT_TRUE(learned == habit) << replayed;
    }
  }
}

TEST(Splice, FindsTheCarrierOnlyInsideTheTemplatesFrame) {
  const auto frame = splice::Frame::of("<u>" + std::string(splice::first_sentinel()) + "n<a>");
  ASSERT_TRUE(frame);
  EXPECT_EQ(frame->carrier("<u>one<a>two<u>threen<a>"), "one<a>two<u>three");
  EXPECT_EQ(frame->carrier("<s>onen<a>"), std::nullopt);
  EXPECT_EQ(frame->carrier(R"(<u>one\n<a>)"), std::nullopt);
  EXPECT_FALSE(splice::Frame::of("no mark"));
}

TEST(Splice, FindsTheEndOfTurnAfterWhatTheModelSampled) {
  const splice::Seam seam{R"(\"}\n</call><end>\n<start>)", {{5, 7, 1}, {12, 5, 2}, {19, 7, 3}}};
  const auto end = seam.end_of_turn(R"(<call>{\"a\": 1 }</call>)");
  ASSERT_TRUE(end);
  EXPECT_EQ(end->id, 2);
  EXPECT_FALSE(seam.end_of_turn("plain words"));
}

TEST(Splice, AnAnswerThatEndsLikeAPartOfTheSeamIsStillClosed) {
  const splice::Seam seam{R"(<end><head>user</head>\n)", {{0, 5, 1}, {5, 6, 2}, {15, 7, 3}}};
  for (const char* answer : {"Yes.", "<b>Yes</b>", "Never", "the user"})
    EXPECT_EQ(seam.end_of_turn(answer).value_or(splice::SpecialToken()).id, 1) << answer;
}

}  // namespace
}  // namespace warmline
