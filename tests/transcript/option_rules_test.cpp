#include "transcript/keys/option_rules.hpp"

#include <gtest/gtest.h>

#include "transcript/dialects/messages_request.hpp"
#include "transcript/stream/reply.hpp"

namespace warmline {
namespace {

OptionRules three_levels() {
  return {.ignored = {"think"},
          .ignored_kwargs = {"enable_thinking"},
          .efforts = {{"none", "none"}, {"low", "low"}, {"medium", ""}, {"xhigh", "xhigh"}}};
}

Key key_of(const OptionRules& rules, const std::string& members) {
  const std::string text = "{" + members + "}";
  return rules.digest(json::Outline(text).root(), Hasher("secret"));
}

TEST(OptionRules, ARefusedEffortBecomesTheNearestAndNeverNone) {
  const OptionRules rules = three_levels();
  const std::map<std::string_view, std::string_view> sent{{"none", "none"},  {"minimal", "low"}, {"medium", "medium"},
                                                          {"high", "xhigh"}, {"max", "xhigh"},   {"ultra", "ultra"}};
  for (const auto& [asked, taken] : sent) EXPECT_EQ(rules.effort_to_send(asked), taken);
  EXPECT_EQ((OptionRules{.efforts = {{"none", ""}, {"max", "max"}}}).effort_to_send("minimal"), "max");
  EXPECT_EQ(OptionRules().effort_to_send("high"), "high");
}

TEST(OptionRules, OnlyWhatChangesThePromptChangesTheKey) {
  const OptionRules rules = three_levels();
  for (const char* same : {R"("think":true)", R"("reasoning_effort":"medium")", R"("temperature":1)",
                           R"("chat_template_kwargs":{"enable_thinking":false})"}) {
    EXPECT_EQ(key_of(rules, same), key_of(rules, "")) << same;
  }
  for (const char* other :
       {R"("thinking":true)", R"("reasoning_effort":"low")", R"("reasoning_effort":7)", R"("reasoning_effort":"ultra")",
        R"("chat_template_kwargs":{"enable_thinking":true,"a":null})"}) {
    EXPECT_NE(key_of(rules, other), key_of(rules, "")) << other;
  }
  EXPECT_EQ(key_of(rules, R"("reasoning_effort":"high")"), key_of(rules, R"("reasoning_effort":"max")"));
}

TEST(OptionRules, OptionsThatAllCountKeepTheirLiteralKey) {
  const std::string members = R"("reasoning_effort":"low","chat_template_kwargs":{"b":[1,{"c":"\u00e9"}],"a":null})";
  EXPECT_EQ(key_of(three_levels(), members), key_of({}, members));
}

TEST(OptionRules, ATranslatedEffortStaysWithinThreeLevelsUnlessTheTemplateKnowsIt) {
  const auto sent = [](const OptionRules& rules) {
    const json::Outline request(R"({"messages":[{"role":"user","content":"a"}],"output_config":{"effort":"max"}})");
    const std::string body = translate_messages(request.root(), rules).chat_body;
    return json::Outline(body)["reasoning_effort"].text();
  };
  EXPECT_EQ(sent({.efforts = {{"high", "high"}, {"max", "max"}}}), "max");
  EXPECT_EQ(sent({.efforts = {{"high", "high"}, {"max", "max"}}, .prints_any_effort = true}), "high");
  EXPECT_EQ(sent({.efforts = {{"high", ""}, {"max", ""}}}), "high");
}

TEST(Reply, IsInTheTextThatItWasParsedFromAndInNoOtherSample) {
  const Reply reply{.content = R"(Sure.\n)",
                    .reasoning = "Hm.",
                    .calls = {{.name = "write", .arguments = R"({\"text\":\"a\\nb\",\"n\":12,\"force\":true})"}}};
  EXPECT_TRUE(reply.is_in(R"(<think>Hm.</think>Sure. write {\"text\": \"a\\nb\", \"n\": 12, \"force\": true})"));
  EXPECT_TRUE(reply.is_in(R"(Hm. Sure. <write><text>a\nb</text><n>12</n><force>True</force>)"));
  for (const char* other :
       {R"(Ah. Sure. write a\nb 12 true)", R"(Hm. Sure! write a\nb 12 true)", R"(Hm. Sure. read a\nb 12 true)",
        R"(Hm. Sure. write a\nc 12 true)", R"(Hm. Sure. write a\nb 13 true)", R"(Hm. Sure. write a\nb 12 false)"}) {
    EXPECT_FALSE(reply.is_in(other)) << other;
  }
}

}  // namespace
}  // namespace warmline
