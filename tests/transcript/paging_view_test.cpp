#include <cmath>

#include <gmock/gmock.h>

#include "base/error.hpp"
#include "tests/transcript/paging_support.hpp"

// What happens after a turn was paged: later turns, recall and hand-back.
namespace warmline::paging::support {
namespace {

using testing::AllOf;
using testing::EndsWith;
using testing::HasSubstr;
using testing::Not;
using testing::StartsWith;

const std::string answer = "the workload retry limit is 4711";
const std::string porter = "night porter on duty: Vex";
const std::string question = "What is the workload retry limit?";
const std::string who = "Who is the night porter?";
const std::string text = notes({{100, answer}, {200, porter}, {280, "a table of cooks, thanks to the kitchen"}});
const std::string other_text = notes({{150, "workload retry limit: none"}, {280, "the gardener is Quill"}}, 400, 1);

class PagingView : public testing::Test, public Rig {
 protected:
  PagingView() {
    send({history.front()});
    first = send(history);
  }

  Served go_on(const Messages& more) { return send(history = history + more); }
  Served ask(const std::string& words) { return go_on({reply(), user(words)}); }
  Served read(const std::string& content) { return go_on({calls({call("b")}), result("b", content)}); }

  void break_scorer() {
    world.reranker = [](std::string_view, Passages) -> std::vector<double> { throw ScorerError("it is down"); };
  }

  Messages history{user(question), calls({call("a")}), result("a", text)};
  Served first;
};

TEST_F(PagingView, LaterTurnsAndRetriesContinueItByteForByte) {
  EXPECT_EQ(send(history).body, first.body);
  settings.keep = 0.6;
  const Served served = read("short");
  EXPECT_EQ(served.outcome, PagingOutcome::continued);
  EXPECT_THAT(served.body, StartsWith(first.body.substr(0, first.body.size() - 2)));
  EXPECT_EQ(served.whole, first.added);
  EXPECT_EQ(served.added, Tally{});
  EXPECT_TRUE(served.grown.empty());
}

TEST_F(PagingView, ItSurvivesNewCallIdsReorderedResultsPartsAndNewTools) {
  const Messages before = history;
  const Served both = go_on({calls({call("b"), call("c", "ls")}), result("b", other_text), result("c", "x")});
  ASSERT_EQ(both.outcome, PagingOutcome::paged);
  const std::string in_parts = fmt::format(
      R"({{"role":"tool","tool_call_id":"y","content":[{{"type":"text","text":{}}}]}})", json::quote(other_text));
  const Messages respelled = before + Messages{calls({call("y"), call("z", "ls")}), result("z", "x"), in_parts};
  EXPECT_EQ(send(respelled).key, both.key);
  tools = R"([{"name":"new"}])";
  EXPECT_EQ(send(respelled).contents.back(), both.contents[4]);
}

TEST_F(PagingView, AReminderThatMovesAwayChangesNeitherTheCutNorTheExcerpts) {
  rules = DriftRules({}, {"<r>.*?</r>"}, false);
  const auto turns = [](const std::string& on_result, const std::string& on_question) {
    return Messages{user(question), calls({call("b")}), result("b", on_result + other_text), reply(),
                    user(on_question + "Who is the gardener?")};
  };
  const Messages opening = turns("<r>one</r>\n", "");
  const Served paged = send({opening.begin(), opening.begin() + 3});
  const Served asked = send(turns("", "<r>two</r>\n"));
  EXPECT_EQ(asked.contents[2], paged.contents[2]);
  EXPECT_THAT(asked.contents[4], HasSubstr("Quill"));
  EXPECT_EQ(send(turns("", "") + Messages{reply(), user("Thanks.")}).contents[4], asked.contents[4]);
}

TEST_F(PagingView, AnEditOfALeftOutLineIsPagedAfresh) {
  const Served served =
      send({history[0], history[1], result("a", notes({{100, answer}, {200, "workload limit raised"}}))});
  EXPECT_EQ(served.outcome, PagingOutcome::paged);
  EXPECT_THAT(served.contents[2], HasSubstr("workload limit raised"));
}

TEST_F(PagingView, AResultThatRereadsWhatWasCutIsServedWholeAndNeedsNoRecall) {
  std::string numbered;
  std::size_t number = 0;
  for (const char c : "\n" + text) numbered += c == '\n' ? fmt::format("\n{:6}\t", ++number) : std::string(1, c);
  for (const std::string& content : {numbered, text, text.substr(6000)}) {
    const Served served = read(content);
    EXPECT_EQ(served.outcome, PagingOutcome::reread);
    EXPECT_EQ(served.contents.back(), content);
    EXPECT_EQ(served.contents[2], first.contents[2]);
  }
  EXPECT_EQ(read(other_text).outcome, PagingOutcome::paged);
  EXPECT_EQ(ask(who).contents.back(), who);
}

TEST_F(PagingView, AQuestionBringsLinesBackAtItsStartAndTheyStay) {
  ASSERT_THAT(first.body, Not(HasSubstr(porter)));
  const Served served = ask(who);
  const std::string& message = served.contents.back();
  EXPECT_EQ(served.outcome, PagingOutcome::recalled);
  EXPECT_THAT(message, AllOf(StartsWith("[Lines 19"), HasSubstr(porter), EndsWith("\n\n" + who)));
  EXPECT_EQ(served.added, (Tally{0, 0, message.size() - who.size()}));
  EXPECT_EQ(send(history).body, served.body);
  const Served again = ask(who);
  EXPECT_EQ(again.contents[4], message);
  EXPECT_EQ(again.contents.back(), who);
}

TEST_F(PagingView, RecallReachesEveryPagedTextWithinItsBudget) {
  read(other_text);
  settings.recall_tokens = 800;
  const Served served = ask("Who are the porter on duty and Quill the gardener?");
  EXPECT_THAT(served.contents.back(), AllOf(HasSubstr(porter), HasSubstr("the gardener is Quill")));
  EXPECT_LE(served.added.recalled, 800U);
  settings.recall_tokens = 0;
  EXPECT_EQ(ask("Which cooks are in the kitchen?").outcome, PagingOutcome::continued);
}

TEST_F(PagingView, SmallTalkStrayWordsAndHeldAnswersRecallNothing) {
  for (const auto* words : {"Thanks.", "filler", "Put that in a table.", "And the workload retry limit at night?"}) {
    EXPECT_EQ(ask(words).contents.back(), words);
  }
}

TEST_F(PagingView, TheShareAndTheFloorEachCloseTheGate) {
  settings.gate = {.share = 0.2, .floor = 0};
  EXPECT_EQ(ask("And the workload retry limit at night?").outcome, PagingOutcome::continued);
  EXPECT_EQ(ask("Put that in a table.").outcome, PagingOutcome::recalled);
  settings.gate = {};
  EXPECT_EQ(ask("And the workload retry limit at night?").outcome, PagingOutcome::recalled);
}

TEST_F(PagingView, ToolResultsRecallNothing) { EXPECT_EQ(read(who).contents.back(), who); }

TEST_F(PagingView, ForksKeepTheirParentsViewAndNotEachOthersExcerpts) {
  const Served one = send(history + Messages{reply(), user(who)});
  const Served two = send(history + Messages{reply("Other."), user("Which cooks are in the kitchen?")});
  EXPECT_EQ(one.contents[2], first.contents[2]);
  EXPECT_EQ(two.contents[2], first.contents[2]);
  EXPECT_THAT(two.body, AllOf(HasSubstr("table of cooks"), Not(HasSubstr(porter))));
}

TEST_F(PagingView, AReplyThatTheClientStartsIsPartOfTheTurn) {
  const Served served = go_on({reply(), user(who), reply("The porter is")});
  EXPECT_THAT(served.contents[4], HasSubstr(porter));
}

TEST_F(PagingView, AMessageWithoutSignalIsServedWholeAndTheViewGoesOn) {
  const std::string unrelated = notes({}, 400, 2);
  const Served served = read(unrelated);
  EXPECT_EQ(served.outcome, PagingOutcome::no_signal);
  EXPECT_EQ(served.contents.back(), unrelated);
  EXPECT_EQ(ask("Thanks.").contents[2], first.contents[2]);
}

TEST_F(PagingView, AColdHistoryWithoutAViewIsHandedBackAndOnceWarmOnlyNewContentIsPaged) {
  views.clear();
  const Served cold = read(other_text);
  EXPECT_EQ(cold.outcome, PagingOutcome::cold_history);
  EXPECT_TRUE(cold.is_whole());
  const Served warm = read(notes({{99, answer}}, 400, 2));
  EXPECT_EQ(warm.outcome, PagingOutcome::paged);
  EXPECT_EQ(warm.contents[2], text);
}

TEST_F(PagingView, AnUnreadableTurnIsHandedBackAndEndsTheView) {
  const auto kept = views;
  for (const std::string& message : {result("unasked", "x"), said("function", "x")}) {
    views = kept;
    tools = fmt::format("[{}]", message.size());
    const Served served = send(history + Messages{calls({call("b")}), message});
    EXPECT_EQ(served.outcome, PagingOutcome::unreadable_turn);
    EXPECT_TRUE(served.is_whole());
    EXPECT_TRUE(views.empty());
  }
}

TEST_F(PagingView, AFailedScorerHandsBackAndNoLaterTurnRevivesTheView) {
  const auto kept = views;
  break_scorer();
  const Served served = ask(who);
  EXPECT_EQ(served.outcome, PagingOutcome::scorer_failed);
  EXPECT_TRUE(served.is_whole());
  EXPECT_TRUE(views.empty());
  world.reranker = {};
  views = kept;  // as if another client had sent the same opening
  EXPECT_TRUE(ask(who).is_whole());
}

TEST_F(PagingView, UnusableScoresAreAFailure) {
  world.reranker = [](std::string_view, Passages) { return std::vector<double>{1}; };
  EXPECT_EQ(send({user(text), user(who)}).outcome, PagingOutcome::scorer_failed);
  world.reranker = [](std::string_view, Passages passages) { return std::vector<double>(passages.size(), NAN); };
  EXPECT_EQ(send({user(other_text), user(who)}).outcome, PagingOutcome::scorer_failed);
}

TEST_F(PagingView, FailingClosedIsAnErrorThatKeepsTheView) {
  settings.fail_closed = true;
  break_scorer();
  EXPECT_THAT([&] { ask(who); }, testing::Throws<Error>(testing::Property(&Error::status, 503)));
  world.reranker = {};
  EXPECT_EQ(send(history).outcome, PagingOutcome::recalled);
}

TEST_F(PagingView, AConversationThatOptedOutStaysWholeWhileItsForkGoesOn) {
  const Messages whole = history + Messages{reply("One."), user("More.")};
  send(whole, false);
  EXPECT_TRUE(send(whole + Messages{reply(), user("Thanks.")}).is_whole());
  EXPECT_EQ(ask("Thanks.").outcome, PagingOutcome::continued);
}

TEST_F(PagingView, AViewThatFailsAnyCheckIsDeletedAndNotUsed) {
  ask(who);
  const auto kept = views;
  const std::vector<void (*)(View&)> damages{[](View& v) { v[0].link = 99; },
                                             [](View& v) { v[0].ordinal = 1; },
                                             [](View& v) { ++v[0].source.low; },
                                             [](View& v) { --v[0].kept[1].begin; },
                                             [](View& v) { ++v[0].kept.back().end; },
                                             [](View& v) { std::swap(v[0].kept[0], v[0].kept[1]); },
                                             [](View& v) { v[1].excerpts[0].source = 1; },
                                             [](View& v) { v[1].excerpts[0].span.end = 1U << 30U; },
                                             [](View& v) { v.push_back(v[1]); }};
  for (std::size_t i = 0; i < damages.size(); ++i) {
    views = kept;
    tools = fmt::format("[{}]", i);
    for (auto& [key, view] : views) {
      if (view.size() == 2) damages[i](view);
    }
    const Served served = send(history);
    EXPECT_TRUE(served.broken && served.is_whole() && views.empty()) << i;
  }
}

TEST_F(PagingView, AnotherTenantModelTemplateOrContextNeverReadsIt) {
  const Messages later = history + Messages{reply(), user("Thanks.")};
  for (std::string* setting : {&tenant, &model, &template_id}) {
    const std::string before = std::exchange(*setting, "other");
    tools = fmt::format("[{}]", json::quote(before));
    EXPECT_TRUE(send(later).is_whole()) << before;
    *setting = before;
  }
  settings.context = 1U << 20U;
  EXPECT_TRUE(send(later).is_whole());
  settings.context = 0;
  tools = "[]";
  EXPECT_EQ(send(later).outcome, PagingOutcome::continued);
}

}  // namespace
}  // namespace warmline::paging::support
