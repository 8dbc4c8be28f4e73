#include "transcript/request_fields.hpp"

#include <gmock/gmock.h>

#include "transcript/json/writer.hpp"

namespace warmline {
namespace {

using Budget = std::optional<std::size_t>;
using Bodies = std::vector<std::pair<std::string, std::string>>;  // as sent, and as served

std::string sorted(const std::string& text) {
  return json::compact(json::Outline(text).root(), json::MemberOrder::by_name);
}

std::string served(const std::string& body, FieldRules model, FieldRules preset = {}, Budget* budget = nullptr) {
  return sorted(with_fields(json::Outline(body).root(), model, preset, budget).value_or(body));
}

void expect_served(FieldRules rules, const Bodies& bodies) {
  for (const auto& [sent, expected] : bodies) {
    EXPECT_EQ(served(sent, rules), sorted(expected)) << sent;
    EXPECT_EQ(served(expected, rules), sorted(expected)) << "applied twice to " << sent;
  }
}

TEST(RequestFields, ABodyThatAgreesIsNotCopied) {
  const json::Outline body(R"({"temperature":1,"top_p":0.5,"max_tokens":3})");
  EXPECT_FALSE(
      with_fields(body.root(), {R"({"temperature":1,"seed":null})", R"({"top_p":1})", R"({"max_tokens":5})"}, {}));
}

TEST(RequestFields, SetWinsMergesAndRemoves) {
  expect_served({.set = R"({"seed":null,"stop":["a"],"chat_template_kwargs":{"a":1,"b":null}})"},
                {{"{}", R"({"stop":["a"],"chat_template_kwargs":{"a":1}})"},
                 {R"({"seed":1,"stop":["b"],"chat_template_kwargs":{"a":2,"b":2,"c":2}})",
                  R"({"stop":["a"],"chat_template_kwargs":{"a":1,"c":2}})"},
                 {R"({"chat_template_kwargs":[1]})", R"({"stop":["a"],"chat_template_kwargs":{"a":1}})"}});
  expect_served({.set = R"({"response_format":{"type":"json_object"}})"},
                {{R"({"response_format":{"type":"json_schema","json_schema":{}},"grammar":"g"})",
                  R"({"response_format":{"type":"json_object"}})"}});
}

TEST(RequestFields, ADefaultYieldsToAnyNameOfItsMember) {
  expect_served({.defaults = R"({"max_output_tokens":3,"chat_template_kwargs":{"a":1}})"},
                {{R"({"max_tokens":null})", R"({"max_tokens":3,"chat_template_kwargs":{"a":1}})"},
                 {R"({"n_predict":9,"chat_template_kwargs":{"b":2}})",
                  R"({"n_predict":9,"chat_template_kwargs":{"a":1,"b":2}})"}});
}

TEST(RequestFields, NoOtherNameOrValueGetsRoundALimit) {
  for (const char* name : {"max_tokens", "max_completion_tokens", "max_output_tokens", "n_predict"}) {
    const auto body = [&](const char* value) { return json::Object().raw(name, value).str(); };
    for (const char* value : {"11", "-1", "1e9", R"("99")", "true", "null"}) {
      const std::string capped = served(body(value), {.caps = R"({"max_tokens":10})"});
      EXPECT_EQ(capped, R"({"max_tokens":10})") << name << value;
    }
    EXPECT_EQ(served(body("4"), {.caps = R"({"n_predict":10})"}), R"({"max_tokens":4})");
    EXPECT_EQ(served(body("4"), {.set = R"({"max_tokens":10})"}), R"({"max_tokens":10})");
  }
  EXPECT_EQ(served(R"({"max_tokens":1,"n_predict":99})", {.caps = R"({"max_tokens":10})"}), R"({"max_tokens":10})");
}

TEST(RequestFields, ACapAddsNoResultsAndKnowsWhatMeansNoLimit) {
  expect_served({.caps = R"({"n":2,"top_k":40,"presence_penalty":1})"},
                {{"{}", R"({"top_k":40,"presence_penalty":1})"},
                 {R"({"n":9,"n_cmpl":false})", R"({"n":2,"top_k":40,"presence_penalty":1})"},
                 {R"({"n_cmpl":9,"top_k":0,"presence_penalty":-1})", R"({"n":2,"top_k":40,"presence_penalty":-1})"}});
}

TEST(RequestFields, NoOtherSwitchGetsRoundThinkingThatIsSet) {
  const std::string off = R"({"chat_template_kwargs":{"enable_thinking":false}})";
  const std::string on = R"({"chat_template_kwargs":{"enable_thinking":true}})";
  expect_served({.set = off}, {{on, off},
                               {R"({"chat_template_kwargs":{"thinking":true,"reasoning_effort":"high"}})", off},
                               {R"({"reasoning_effort":"high","think":true,"thinking":{"type":"enabled"}})", off}});
  expect_served({.set = on}, {{R"({"reasoning_effort":"none","thinking_budget_tokens":0,"enable_thinking":false})", on},
                              {R"({"reasoning_effort":"low"})",
                               R"({"reasoning_effort":"low","chat_template_kwargs":{"enable_thinking":true}})"}});
  expect_served({.set = R"({"reasoning_effort":"high"})"},
                {{off, R"({"reasoning_effort":"high","chat_template_kwargs":{}})"}});
}

TEST(RequestFields, ADefaultForThinkingYieldsOnlyToTheOppositeWish) {
  expect_served({.defaults = R"({"chat_template_kwargs":{"enable_thinking":false}})"},
                {{R"({"reasoning_effort":"low"})", R"({"reasoning_effort":"low"})"},
                 {R"({"think":false})", R"({"think":false,"chat_template_kwargs":{"enable_thinking":false}})"}});
}

TEST(RequestFields, APresetComesOnTopOfItsModel) {
  const FieldRules model{R"({"seed":1,"top_p":1})", R"({"temperature":1,"a":{"b":1}})", R"({"max_tokens":10})"};
  EXPECT_EQ(served("{}", model, {R"({"seed":2,"a":null})", R"({"temperature":0,"top_p":0})"}),
            sorted(R"({"seed":2,"top_p":1,"temperature":0,"max_tokens":10})"));
  EXPECT_THAT(served(R"({"max_tokens":99})", model, {.caps = R"({"n_predict":50})"}), testing::HasSubstr(":50,"));
  EXPECT_THAT(served("{}", model, {.defaults = R"({"max_tokens":50})"}), testing::HasSubstr(":10,"));
}

TEST(RequestFields, ABudgetBesideTheBodyFollowsTheRules) {
  const FieldRules capped{.caps = R"({"thinking_budget_tokens":10})"};
  for (const auto& [given, expected] : {std::pair<Budget, Budget>{5, 5}, {50, 10}, {std::nullopt, 10}}) {
    Budget budget = given;
    EXPECT_EQ(served("{}", capped, {}, &budget), "{}");
    EXPECT_EQ(budget, expected);
  }
  Budget budget = 5;
  EXPECT_EQ(served("{}", {.set = R"({"thinking_budget_tokens":null})"}, {}, &budget), "{}");
  EXPECT_FALSE(budget);
  EXPECT_EQ(served(R"({"reasoning_budget_tokens":99})", capped), R"({"thinking_budget_tokens":10})");
}

TEST(RequestFields, ABudgetThatAgreesWithItsRuleStillHoldsOnEveryEngine) {
  const std::string body = R"({"thinking_budget_tokens":10})";
  const auto beside = [&](FieldRules rules) {
    Budget budget;
    EXPECT_EQ(served(body, rules, {}, &budget), body);
    return budget;
  };
  EXPECT_EQ(beside({.set = body}), 10U);
  EXPECT_EQ(beside({.caps = R"({"thinking_budget_tokens":50})"}), 10U);
  EXPECT_FALSE(beside({.set = R"({"seed":null})"}));
}

TEST(RequestFields, AWarmUpSamplesOneToken) {
  EXPECT_EQ(served(R"({"warmline_warm_up":true,"n_predict":99})", {.set = R"({"max_tokens":10})"}),
            R"({"max_tokens":1,"warmline_warm_up":true})");
}

}  // namespace
}  // namespace warmline
