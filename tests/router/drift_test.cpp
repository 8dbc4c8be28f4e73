#include <gtest/gtest.h>

#include "tests/router/conversation.hpp"

namespace warmline::router {
namespace {

using Changes = std::vector<std::pair<std::string, std::string>>;

std::string changed(std::string text, const Changes& changes) {
  for (const auto& [from, to] : changes) {
    EXPECT_NE(text.find(from), std::string::npos) << "there is no " << from;
    for (auto at = text.find(from); at != std::string::npos; at = text.find(from, at + to.size())) {
      text.replace(at, from.size(), to);
    }
  }
  return text;
}

// An agent that has had two turns, and is about to send its third.
class Drift : public testing::Test {
 protected:
  Served third_turn(const Changes& changes) {
    gateway.memory.records.clear();
    gateway.send(request({history.begin(), history.begin() + 2}, fields), calls);
    gateway.send(request({history.begin(), history.begin() + 5}, fields), answer);
    return gateway.send(changed(request(history, fields), changes), Reply{.content = "Bye."});
  }

  void expect_equivalent(const Changes& changes) {
    SCOPED_TRACE(changes.front().second);
    const Key key = third_turn({}).key;
    const Served served = third_turn(changes);
    EXPECT_EQ(served.key, key);
    EXPECT_EQ(served.tools, tools);
    EXPECT_EQ(served.messages, joined(history));
    EXPECT_EQ(served.miss, "");
  }

  void expect_edit(const Changes& changes, const std::string& miss) {
    SCOPED_TRACE(changes.front().second);
    const Key key = third_turn({}).key;
    const Served served = third_turn(changes);
    const std::string body = changed(request(history, fields), changes);
    const json::Outline sent(body);
    EXPECT_EQ(served.key == key, miss.starts_with("options_changed"));  // options are in no key
    EXPECT_EQ(served.tools, sent["tools"].raw());
    EXPECT_EQ("[" + served.messages + "]", sent["messages"].raw());
    EXPECT_EQ(served.miss, miss);
  }

  const std::string grep =
      R"({"type":"function","function":{"name":"grep","parameters":{"properties":{"p":{},"depth":{"default":3}}}}})";
  const std::string shell = R"({"type":"function","function":{"name":"shell","description":"Runs it"}})";
  const std::string tools = "[" + grep + "," + shell + "]";
  const std::string fields = R"("reasoning_effort":"low","temperature":0,"tools":)" + tools + ",";
  const Reply calls{.content = "Looking.\\n",
                    .reasoning = "Search first.",
                    .calls = {{"call_k9", "grep", R"({\"n\": 20, \"p\":\"é \",\"big\":18446744073709551616})"},
                              {"call_m2", "shell", "cd x && ls"}}};
  const Reply answer{.content = "def f():\\n", .reasoning = "It is f."};
  const std::string found = R"({"role":"tool","tool_call_id":"call_k9","content":"found\n"})";
  const std::string listed = R"({"role":"tool","tool_call_id":"call_m2","content":"listed"})";
  const std::string image = R"({"type":"image_url","image_url":{"url":"data:cat"}})";
  const std::vector<std::string> history{
      said("system", "Be brief. Time 09:00"),
      R"({"role":"user","content":[{"type":"text","text":"Find it."},)" + image + "]}",
      calls.message(),
      found,
      listed,
      answer.message(),
      said("user", "Thanks.")};
  const std::string thought = R"("def f():\n","reasoning_content":"It is f.")";
  Gateway gateway;
};

TEST_F(Drift, WhitespaceAtTheEdgesOfAReplyIsEquivalent) {
  expect_equivalent({{R"(f():\n)", "f():"}, {"Looking.", R"(\n Looking. )"}});
}

TEST_F(Drift, WhitespaceAnywhereElseIsAnEdit) {
  expect_edit({{"Find it.", R"(Find it.\n)"}}, "message_edited@1");
  expect_edit({{R"(found\n)", "found"}}, "message_edited@3");
  expect_edit({{"é ", "é"}}, "reply_edited@2");
  expect_edit({{"def f", "def  f"}}, "reply_edited@5");
}

TEST_F(Drift, JsonSpellingIsEquivalent) {
  expect_equivalent({{"Find", R"(\u0046ind)"}, {R"("role":"tool",)", "\"role\" :\n\"tool\" , "}});
  expect_equivalent({{listed, R"({"content":"listed","tool_call_id":"call_m2","role":"tool"})"}});
}

TEST_F(Drift, ReserializedArgumentsAreEquivalent) {
  expect_equivalent({{R"(\"n\": 20, \"p\":\"é \")", R"(\"p\":\"\\u00e9 \",\"n\":20.0)"}});
  expect_equivalent({{R"(\"n\": 20)", R"(\"depth\":3.0,\"n\": 20)"}});
  expect_equivalent({{'"' + calls.calls[0].arguments + '"', R"({"n":20,"p":"é ","big":18446744073709551616})"}});
}

TEST_F(Drift, OtherArgumentsAreAnEdit) {
  expect_edit({{"551616", "551617"}}, "reply_edited@2");
  expect_edit({{R"(\"n\": 20)", R"(\"depth\":4,\"n\": 20)"}}, "reply_edited@2");
  expect_edit({{"x && ls", "x &&  ls"}}, "reply_edited@2");
}

TEST_F(Drift, ToolOrderAndSchemaOrderAreEquivalent) {
  expect_equivalent({{grep + "," + shell, shell + "," + grep}});
  expect_equivalent({{R"("p":{},"depth":{"default":3})", R"("depth":{"default":3},"p":{})"}});
}

TEST_F(Drift, RewrittenCallIdsAreEquivalent) { expect_equivalent({{"call_k9", "callk9"}, {"call_m2", "callm2"}}); }

TEST_F(Drift, CallsThatShareAnIdAreAnsweredInOrder) { expect_equivalent({{"call_k9", "0"}, {"call_m2", "0"}}); }

TEST_F(Drift, NewResultsGetTheIdsThatTheWorkerGave) {
  gateway.send(request({history[0], history[1]}, fields), calls);
  const std::string body = request({history[0], history[1], history[2], listed, found}, fields);
  EXPECT_EQ(
      gateway.send(changed(body, {{"call_k9", "x"}, {"call_m2", "y"}})).messages,
      joined({history[0], history[1], history[2], R"({"role":"tool","content":"listed","tool_call_id":"call_m2"})",
              R"({"role":"tool","content":"found\n","tool_call_id":"call_k9"})"}));
}

TEST_F(Drift, ReorderedResultsAreEquivalent) { expect_equivalent({{found + "," + listed, listed + "," + found}}); }

TEST_F(Drift, ResultsThatSwapTheirCallsAreAnEdit) {
  expect_edit({{R"(k9","content)", R"(m2", "content)"}, {R"(m2","content)", R"(k9","content)"}}, "message_edited@3");
}

TEST_F(Drift, ContentShapeIsEquivalent) {
  expect_equivalent({{R"("listed")", R"([{"type":"text","text":"listed","cache_control":{"type":"ephemeral"}}])"}});
  expect_equivalent({{R"("role":"assistant")", R"("role":"assistant","refusal":null,"annotations":[])"}});
  expect_equivalent({{R"("content":"listed")", R"("content":"listed","name":"shell")"}});
}

TEST_F(Drift, EveryFormOfNoTextIsEquivalent) {
  const Reply silent{.content = "\\n\\n", .calls = {calls.calls[1]}};
  gateway.send(request({history[1]}), silent);
  const std::vector<std::string> perfect{history[1], silent.message(), listed};
  for (const char* nothing : {R"("content":null,)", R"("content":"",)", R"("content":[],)", ""}) {
    EXPECT_EQ(gateway.send(changed(request(perfect), {{R"("content":"\n\n",)", nothing}})).messages, joined(perfect));
  }
}

TEST_F(Drift, ASplitTurnIsEquivalent) {
  expect_equivalent({{R"(,"tool_calls")", R"(},{"role":"assistant","tool_calls")"}});
}

TEST_F(Drift, DroppedReasoningIsEquivalent) {
  expect_equivalent({{thought, R"("def f():")"}, {R"("reasoning_content":"Search first.",)", ""}});
}

TEST_F(Drift, RenamedOrInlinedReasoningIsEquivalent) {
  expect_equivalent({{"reasoning_content", "reasoning"}});
  expect_equivalent({{thought, R"("<think>\nIt is f.\n</think>\n\ndef f():")"}});
  expect_equivalent({{thought, R"("It is f.\n\ndef f():")"}});
  expect_equivalent({{thought, R"("It is f.</think>def f():")"}});
}

TEST_F(Drift, OtherReasoningIsAnEdit) {
  expect_edit({{"It is f.", "It is g."}}, "reply_edited@5");
  expect_edit({{thought, R"("<think>It is g.</think>def f():")"}}, "reply_edited@5");
  expect_edit({{thought, R"("It is g.def f():")"}}, "reply_edited@5");
}

TEST_F(Drift, TheBillingLineIsDroppedOnlyFromTheTopOfTheSystemPrompt) {
  const std::string line = "x-anthropic-billing-header: cch=1f;";
  expect_equivalent({{"Be brief.", line + R"(\nBe brief.)"}});
  expect_equivalent({{R"("Be brief. Time 09:00")",
                      R"([{"type":"text","text":")" + line + R"("},{"type":"text","text":"Be brief. Time 09:00"}])"}});
  expect_edit({{"Find it.", line + R"(\nFind it.)"}}, "message_edited@1");
  EXPECT_EQ(gateway.send(request({said("system", line + "\\nNew."), history[6]})).messages,
            joined({said("system", "New."), history[6]}));
}

TEST_F(Drift, SamplingFieldsAreNoPartOfTheKey) {
  expect_equivalent({{R"("temperature":0)", R"("seed":7,"stream":true)"}});
}

TEST_F(Drift, VolatileSystemTextStaysAsFirstServedOnlyUnderItsRule) {
  expect_edit({{"09:00", "09:02"}}, "system_changed@0");
  gateway.rules = DriftRules({R"(Time \d\d:\d\d)"}, {}, false);
  expect_equivalent({{"09:00", "09:02"}});
  expect_edit({{"Be brief. Time 09:00", "Be bold. Time 09:02"}}, "system_changed@0");
  const std::vector<std::string> fresh{said("system", "Be brief. Time 17:30"), said("user", "Another matter.")};
  EXPECT_EQ(gateway.send(request(fresh, fields)).messages, joined(fresh));
}

TEST(DateLinePattern, MatchesDatesAndNothingAroundThem) {
  const DriftRules rules({std::string(date_line_pattern)}, {}, false);
  for (const std::string line : {"Today's date is 2026-03-04", "Today's date: Wed Mar 04 2026", "Time 09:00",
                                 "Current date and time: Wednesday, March 4th, 2026 at 9:05 PM UTC"}) {
    EXPECT_EQ(rules.mask(Role::system, "Hi.\\n" + line + "\\nGo."), R"(Hi.\nGo.)") << line;
  }
  EXPECT_EQ(rules.mask(Role::system, "Today is a good day. Allow time: 5 minutes."), std::nullopt);
  EXPECT_EQ(rules.mask(Role::user, "Today's date is 2026-03-04"), std::nullopt);
  EXPECT_THROW(DriftRules({"("}, {}, false), std::invalid_argument);
}

TEST_F(Drift, MovingRemindersStayWhereFirstServedOnlyUnderTheirRule) {
  using Layout = std::string (*)(const std::string&);
  const std::array<Layout, 4> layouts{
      [](const std::string& text) { return said("user", text + "\\n\\n<env>" + text + "</env>"); },
      [](const std::string& text) { return said("user", "<env>" + text + "</env>\\n<env>2</env>\\n" + text); },
      [](const std::string& text) {
        return R"({"role":"user","content":[")" + text + R"(","<env>)" + text + R"(</env>"]})";
      },
      [](const std::string& text) { return said("user", text) + "," + said("user", "<env>" + text + "</env>"); }};
  for (const Layout reminded : layouts) {
    for (const bool on : {false, true}) {
      Gateway agent{.rules = on ? DriftRules({}, {"<env>.*?</env>"}, false) : DriftRules()};
      agent.send(request({reminded("u1")}), answer);
      agent.send(request({said("user", "u1"), answer.message(), reminded("u2")}), answer);
      const std::vector<std::string> third{said("user", "u1"), answer.message(), said("user", "u2"), answer.message(),
                                           reminded("u3")};
      const std::vector<std::string> kept{reminded("u1"), answer.message(), reminded("u2"), answer.message(),
                                          reminded("u3")};
      EXPECT_EQ(agent.send(request(third)).messages, joined(on ? kept : third));
    }
  }
}

TEST_F(Drift, ATidiedCallCountsAsTheSampledOneOnlyUnderItsRuleAndWithItsId) {
  const Changes tidied{{"cd x && ls", "ls"}};
  const std::string body = changed(request(history, fields), tidied);
  expect_edit(tidied, "reply_edited@2");
  gateway.rules = DriftRules({}, {}, true);
  expect_equivalent(tidied);
  EXPECT_EQ(gateway.send(changed(body, {{"call_m2", "other"}})).messages.find("cd x"), std::string::npos);
  expect_equivalent(tidied);
  gateway.rules = {};
  EXPECT_EQ(gateway.send(body).messages.find("cd x"), std::string::npos);
}

TEST_F(Drift, RealChangesReachTheModelAndAreNamed) {
  expect_edit({{"Find it.", "Lose it."}}, "message_edited@1");
  expect_edit({{R"("call_m2","type":"function","function":{"name":"shell")", R"("call_m2","function":{"name":"grep")"}},
              "reply_edited@2");
  expect_edit({{"," + shell, ""}}, "tools_changed@0");
  expect_edit({{"Runs it", "Runs it twice"}}, "tools_changed@0");
  expect_edit({{"Be brief.", "Be brief. Retrieved: a fact."}}, "system_changed@0");
  expect_edit({{joined({history[1], history[2], found, listed}), said("user", "A summary.")}}, "history_shortened@1");
  expect_edit({{R"(found\n)", "[pruned]"}}, "message_edited@3");
  expect_edit({{"," + image, ""}}, "message_edited@1");
  expect_edit({{"data:cat", "data:dog"}}, "message_edited@1");
  expect_edit({{R"("low")", R"("high")"}}, "options_changed@0");
  expect_edit({{R"("temperature":0)", R"("chat_template_kwargs":{"enable_thinking":false})"}}, "options_changed@0");
  expect_edit({{R"("temperature":0)", R"("lora":[{"id":0,"scale":1}])"}}, "options_changed@0");
}

TEST_F(Drift, AllBeforeAnEditIsStillServedAsItWas) {
  const Changes edit{{"def f", "def g"}};
  EXPECT_EQ(third_turn({edit[0], {R"(Looking.\n)", "Looking."}}).messages, changed(joined(history), edit));
}

TEST_F(Drift, ARetryARegenerationAndAnEditedLastMessageAreNamed) {
  third_turn({});
  const std::string body = request(history, fields);
  EXPECT_EQ(gateway.send(body).miss, "regenerated@7");
  EXPECT_EQ(gateway.send(body).miss, "reply_incomplete@7");
  const std::string partial = joined({history[6], said("assistant", "By"), said("user", "Go on.")});
  EXPECT_EQ(gateway.send(changed(body, {{history[6], partial}})).miss, "reply_incomplete@7");
  EXPECT_EQ(gateway.send(changed(body, {{"Thanks.", "No."}})).miss, "message_edited@6");
  EXPECT_EQ(gateway.send(request({history[0], said("user", "Another matter.")}, fields)).miss, "");
}

TEST_F(Drift, AReplyForTheModelToFinishIsServedAsSent) {
  gateway.send(request({history[6]}), answer);
  const std::vector<std::string> prefill{history[6], said("assistant", "def f(): ")};
  EXPECT_EQ(gateway.send(request(prefill)).messages, joined(prefill));
}

TEST_F(Drift, FaithfulContinuationServesAReplyAsTheClientFirstReplayedIt) {
  gateway.keep_sampled = false;
  const Changes dropped{{thought, R"("def f():")"}};
  EXPECT_EQ(third_turn(dropped).messages, changed(joined(history), dropped));
  const std::string padded = changed(request(history, fields), {{thought, R"("def f(): ")"}});
  EXPECT_EQ(gateway.send(padded).messages, changed(joined(history), dropped));
}

TEST_F(Drift, AnotherTenantNeverGetsTheseSpellings) {
  third_turn({});
  gateway.tenant = "other";
  const Changes dropped{{thought, R"("def f():")"}};
  const Served served = gateway.send(changed(request(history, fields), dropped));
  EXPECT_EQ(served.messages, changed(joined(history), dropped));
  EXPECT_EQ(served.miss, "");
}

TEST_F(Drift, ALostOrDamagedSpellingIsServedAsSent) {
  const Changes respelled{{"call_k9", "x"}, {R"(f():\n)", "f():"}};
  for (const bool lost : {false, true}) {
    third_turn({});
    for (auto& [key, spelling] : gateway.memory.spellings) spelling += " ";
    if (lost) gateway.memory.spellings.clear();
    EXPECT_EQ(gateway.send(changed(request(history, fields), respelled)).messages, changed(joined(history), respelled));
  }
}

TEST(RacingStarts, BothKeepTheirRepliesThoughTheySpellTheirSystemTextDifferently) {
  Gateway gateway;
  const std::vector<std::string> slow{said("system", "Be na\\u00efve."), said("user", "A")};
  const std::vector<std::string> quick{said("system", "Be naïve."), said("user", "B")};
  const Reply reply{.content = "Yes.\\n", .finish_reason = "stop"};
  const std::string body = request(slow);
  const json::Outline outline(body);
  const Transcript transcript(outline.root(), 100);
  const Canonical canonical = canonicalize(transcript, gateway.hasher, gateway.rules, gateway.tenant, "m");
  History waiting(transcript, canonical, gateway.hasher, gateway.memory, {});
  gateway.send(request(quick), reply);
  waiting.commit({.worker = 1}).value().commit(reply);
  for (std::vector<std::string> messages : {slow, quick}) {
    messages.insert(messages.end(), {said("assistant", "Yes."), said("user", "More")});
    EXPECT_NE(gateway.send(request(messages)).messages.find(reply.message()), std::string::npos);
  }
}

Served with_system(Gateway& gateway, const std::vector<std::string>& system, std::size_t turns) {
  std::vector<std::string> messages = system;
  for (std::size_t turn = 0; turn <= turns; ++turn) {
    messages.push_back(said("user", "Question " + std::to_string(turn)));
    if (turn < turns) messages.push_back(said("assistant", "Yes."));
  }
  return gateway.send(request(messages), Reply{.content = "Yes.", .finish_reason = "stop"});
}

TEST(DriftRule, VolatileTextMayComeAndGo) {
  Gateway gateway{.rules = DriftRules({"<n>.*?</n>"}, {}, false)};
  with_system(gateway, {said("system", "Be brief.")}, 0);
  std::size_t turn = 0;
  for (const char* text : {"Be brief.\\n<n>1</n>", "<n>1</n> <n>2</n>\\nBe brief.\\n<n>3</n>", "Be brief."}) {
    const Served served = with_system(gateway, {said("system", text)}, ++turn);
    EXPECT_EQ(served.miss, "") << text;
    EXPECT_TRUE(served.messages.starts_with(said("system", "Be brief."))) << text;
  }
  EXPECT_EQ(with_system(gateway, {said("system", "Be long. <n>1</n>")}, turn).miss, "system_changed@0");

  const std::string marker = said("system", "<n>1</n>");
  with_system(gateway, {said("system", "Be kind."), marker}, 0);
  EXPECT_EQ(with_system(gateway, {said("system", "Be kind."), marker, marker}, 1).miss, "");
}

TEST(DriftRule, AReminderIsServedAgainOnlyWhenItHasChanged) {
  Gateway gateway{.rules = DriftRules({}, {"<mode>.*?</mode>", "<clock>.*?</clock>"}, false)};
  std::vector<std::string> history;
  std::vector<std::string> expected;
  const std::vector<std::pair<std::string, bool>> modes{{"plan", true},  {"plan", false}, {"plan", false},
                                                        {"build", true}, {"plan", true},  {"plan", false}};
  for (const auto& [mode, is_news] : modes) {
    const std::string words = "Question " + std::to_string(history.size());
    const std::string clock = " <clock>" + std::to_string(history.size()) + "</clock>";
    const std::string block = " <mode>" + mode + "</mode>";
    history.push_back(said("user", std::string(words).append(block).append(clock)));
    expected.push_back(said("user", std::string(words).append(is_news ? block : "").append(clock)));
    EXPECT_EQ(gateway.send(request(history), Reply{.content = "Yes.", .finish_reason = "stop"}).messages,
              joined(expected));
    history.back() = said("user", words);
    history.push_back(said("assistant", "Yes."));
    expected.push_back(history.back());
  }
}

TEST(AuthoredThinking, StaysDeletedAndMayBePutBack) {
  for (const std::string& example :
       {said("assistant", "<thinking>Say 4.</thinking>4"),
        std::string(R"({"role":"assistant","content":"4","reasoning_content":"Say 4."})")}) {
    Gateway gateway;
    for (const std::string& reply : {example, said("assistant", "4"), example}) {
      const std::vector<std::string> messages{said("user", "2+2?"), reply, said("user", "3+3?")};
      EXPECT_EQ(gateway.send(request(messages), Reply{.content = "6", .finish_reason = "stop"}).messages,
                joined(messages));
    }
  }
}

}  // namespace
}  // namespace warmline::router
