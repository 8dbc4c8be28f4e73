#include "transcript/dialects/responses/compaction.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "tests/transcript/translation_support.hpp"
#include "transcript/dialects/responses/summary_request.hpp"
#include "transcript/dialects/responses/warm_up.hpp"
#include "transcript/dialects/responses/writer.hpp"

namespace warmline::translation {
namespace {

const std::string trigger = R"({"type":"compaction_trigger"})";
const std::string call = R"({"type":"function_call","call_id":"a","name":"f","arguments":"{}"})";

std::string says(const std::string& role, const std::string& text) {
  return R"({"role":")" + role + R"(","content":")" + text + R"("})";
}
std::string result(const std::string& text) {
  return R"({"type":"function_call_output","call_id":"a","output":")" + text + R"("})";
}

ResponsesRequest request_of(const Strings& items, const std::string& fields = "", ResponsesWay way = {}) {
  const std::string body = fmt::format(R"({{"model":"m",{}"input":[{}]}})", fields, fmt::join(items, ","));
  return translate_responses(json::Outline(body).root(), {}, {}, {}, way);
}

std::string shorter(const std::string& body) {
  return shorter_summary_request(json::Outline(body).root()).value_or("");
}

TEST(Compaction, AsksForTextWhateverTheRequestWantsOfAReply) {
  const ResponsesRequest request =
      request_of({says("user", "hi"), says("assistant", "so"), trigger},
                 R"("tools":[{"type":"function","name":"f"}],"tool_choice":"required","max_output_tokens":400,
                    "text":{"format":{"type":"json_object"}},)");
  EXPECT_EQ(turns(request.chat_body), (Strings{"user: hi", "assistant: so", "user: " + std::string(summary_question)}));
  EXPECT_EQ(at(request.chat_body, "tool_choice") + at(request.chat_body, "response_format"), "");
  EXPECT_EQ(text_at(request.chat_body, "tools.0.function.name"), "f");
  EXPECT_EQ(request.thinking_budget, 100);
}

TEST(Compaction, ReadsItsSummaryInPlaceOfWhatCameBeforeTheTrigger) {
  const Strings history{says("developer", "rules"), says("user", "hi"), call, result("long"), trigger};
  const Strings events = streamed(*responses_writer(request_of(history), test_id, 5, {}), full_turn());
  EXPECT_EQ(types_of(events), (Strings{"response.created", "response.in_progress", "response.output_item.added",
                                       "response.output_item.done", "response.completed"}));
  Strings later = history;
  later.insert(later.end(), {at(events[3], "item"), says("user", "more")});
  const Strings read = turns(request_of(later).chat_body);
  ASSERT_EQ(read.size(), 2);
  EXPECT_EQ(read[0], "system: rules");
  EXPECT_TRUE(read[1].starts_with("user: hi\n") && read[1].ends_with("Summary:\nOn it.\nmore")) << read[1];
}

TEST(Compaction, KeepsInstructionsButNoUserMessageThatFilledTheContext) {
  const Strings history{says("system", "rules"), says("user", std::string(9000, 'x')), says("assistant", "so"),
                        says("user", "hi")};
  const std::string compacted =
      responses_writer(request_of(history, "", {.compacts = true}), test_id, 5, {})->whole("", assembled(full_turn()));
  EXPECT_EQ(text_at(compacted, "output.0.content.0.text"), "rules");
  EXPECT_EQ(text_at(compacted, "output.1.content.0.text"), "hi");
  EXPECT_EQ(text_at(compacted, "output.2.type"), "compaction");
}

TEST(Compaction, FailsRatherThanGiveAnEmptySummary) {
  const auto writer = responses_writer(request_of({says("user", "hi"), trigger}), test_id, 5, {});
  EXPECT_THROW(writer->whole("", Reply{.content = " "}), Error);
}

TEST(Compaction, CutsWhatIsNotCachedFirstAndThenTheOldestRounds) {
  Strings history{says("user", "task")};
  for (char round = 'a'; round < 'i'; ++round) history.insert(history.end(), {call, result(std::string(1000, round))});
  history.insert(history.end(), {call, result("start" + std::string(3000, 'z') + "end"), trigger});
  const std::string whole = request_of(history).chat_body;
  const Strings before = turns(whole);

  const Strings first = turns(shorter(whole));
  ASSERT_EQ(first.size(), before.size());
  EXPECT_EQ(Strings(first.begin(), first.end() - 2), Strings(before.begin(), before.end() - 2));
  const std::string& cut = first[first.size() - 2];
  EXPECT_TRUE(cut.size() < 1600 && cut.starts_with("tool: start") && cut.ends_with("end"));

  const Strings second = turns(shorter(shorter(whole)));
  ASSERT_LT(second.size(), first.size() - 6);
  EXPECT_EQ(second.front(), "user: task");
  EXPECT_EQ(Strings(second.begin() + 1, second.end()),
            Strings(first.end() - static_cast<std::ptrdiff_t>(second.size() - 1), first.end()));
  EXPECT_TRUE(second[1].starts_with("assistant"));
}

TEST(Compaction, KeepsItsQuestionInTheShortestRequest) {
  std::string body = request_of({says("user", std::string(100'000, 'x')), trigger}).chat_body;
  for (std::string next; !(next = shorter(body)).empty();) body = next;
  EXPECT_LT(body.size(), 2000);
  EXPECT_TRUE(turns(body).back().ends_with(summary_question));
}

TEST(WarmUp, EndsInStandInsForWhatIsStillToCome) {
  const auto warmed = [](const Strings& items) { return turns(request_of(items, R"("generate":false,)").chat_body); };
  const std::string stand_in(stand_in_text);
  EXPECT_EQ(warmed({says("developer", "rules")}), (Strings{"system: rules", "user: " + stand_in}));
  EXPECT_EQ(warmed({says("user", "hi")}), Strings{"user: hi"});
  EXPECT_EQ(warmed({says("user", "hi"), call}).back(), "tool: " + stand_in);
  EXPECT_EQ(warmed({says("user", "hi"), call, result("ok")}).back(), "tool: ok");
}

TEST(WarmUp, StopsAtTheLastDelimiterOnlyIfThatIsNear) {
  Tokens tokens(100, 1);
  tokens[0] = 7;
  const Tokens delimiters{7};
  EXPECT_EQ(sure_start(tokens, delimiters), 98);
  tokens[90] = 7;
  EXPECT_EQ(sure_start(tokens, delimiters), 91);
  EXPECT_EQ(sure_start({}, delimiters), 0);
}

TEST(WarmUp, FindsTheEndOfAFirstSystemMessageThatIsTheLargerPart) {
  Tokens head(300, 1);
  head[0] = head[297] = head[299] = 7;
  const Tokens delimiters{7};
  EXPECT_EQ(first_system_end(head, delimiters), 300);
  head[198] = head[200] = 7;
  EXPECT_EQ(first_system_end(head, delimiters), 201);
}

}  // namespace
}  // namespace warmline::translation
