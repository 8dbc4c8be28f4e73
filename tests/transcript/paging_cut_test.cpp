#include <random>
#include <sstream>

#include <fmt/ranges.h>
#include <gmock/gmock.h>

#include "tests/transcript/paging_support.hpp"
#include "transcript/paging/terms.hpp"

// What is paged, and how it is cut.
namespace warmline::paging::support {
namespace {

using testing::AllOf;
using testing::EndsWith;
using testing::HasSubstr;
using testing::IsSupersetOf;
using testing::Not;
using testing::StartsWith;

const std::string answer = "the workload retry limit is 4711";
const std::string aside = "night porter: Vex";
const std::string question = "What is the workload retry limit?";
const std::string text = notes({{120, answer}, {270, aside}});

Messages reading(const std::string& content, const std::string& asked = question, const std::string& arguments = "{}") {
  return {user(asked), calls({call("a", "read", arguments)}), result("a", content)};
}

class PagingCut : public testing::Test, public Rig {
 protected:
  // The history before the last message is served first, as a client would have it.
  Served warm(const Messages& messages) {
    send({messages.front()});
    return send(messages);
  }
};

double share_served(const Served& served) {
  return static_cast<double>(served.added.served) / static_cast<double>(served.added.sent);
}

std::vector<Term> terms_of(std::string_view plain) {
  std::vector<Term> terms;
  append_terms(json::escape(plain), terms);
  return terms;
}

TEST_F(PagingCut, AToolResultKeepsTheAnswerItsEndsAndAboutThreeTenths) {
  const Served served = warm(reading(text));
  EXPECT_EQ(served.outcome, PagingOutcome::paged);
  EXPECT_THAT(served.contents[2],
              AllOf(StartsWith("entry q0 "), EndsWith(text.substr(text.rfind('\n'))), HasSubstr(answer),
                    Not(HasSubstr(aside)), HasSubstr("this content was shortened")));
  EXPECT_EQ(served.added, (Tally{text.size(), served.contents[2].size(), 0}));
  EXPECT_NEAR(share_served(served), 0.3, 0.02);
}

TEST_F(PagingCut, EveryOtherByteOfTheRequestStaysSystemTextAndToolsIncluded) {
  tools = json::Array().add(json::Object().text("description", text)).str();
  const Served served = send({said("system", text), user(text + "\n\n" + question)});
  const std::size_t paste = served.request.find(R"({"role":"user")");
  EXPECT_EQ(served.outcome, PagingOutcome::paged);
  EXPECT_EQ(served.body.substr(0, paste), served.request.substr(0, paste));
  EXPECT_THAT(served.body, EndsWith(question + "\"}]}"));
}

TEST_F(PagingCut, MarkersAccountForEveryLineInOrderWhateverTheLinesHold) {
  const Messages pieces{"\\", "\\n", "\"", "\t", "\r", "é", "漢字", "\x1b[31m", " word ", "?", "```", "a_B9"};
  for (unsigned seed = 0; seed < 20; ++seed) {
    std::mt19937 random(seed);
    Messages lines(900);
    for (std::string& line : lines) {
      for (auto count = random() % 12; count > 0; --count) line += pieces[random() % pieces.size()];
    }
    lines[random() % 700 + 100] = answer;
    const Served served = warm(reading(fmt::format("{}\n", fmt::join(lines, "\n"))));
    ASSERT_EQ(served.outcome, PagingOutcome::paged) << seed;
    std::istringstream shown(served.contents[2]);
    std::size_t at = 0;
    for (std::string line; std::getline(shown, line);) {
      if (line.starts_with("[... ")) {
        at += std::stoul(line.substr(5));
      } else if (!line.starts_with("[Note: ")) {
        ASSERT_EQ(line, lines.at(at++)) << seed;
      }
    }
    EXPECT_EQ(at, lines.size()) << seed;
  }
}

TEST_F(PagingCut, TheShareIsASettingAndFallsForVeryLongContentOrASmallContext) {
  settings.keep = 0.5;
  EXPECT_NEAR(share_served(warm(reading(text + "1"))), 0.5, 0.02);
  settings.taper_tokens = text.size() / 4;
  EXPECT_NEAR(share_served(warm(reading(text + "2"))), 0.25, 0.02);
  settings.context = text.size() / 4;
  EXPECT_NEAR(share_served(warm(reading(text + "3"))), 0.125, 0.02);
}

TEST_F(PagingCut, MinTokensCountsDroppableTokensAsTheWorkerDoes) {
  settings.min_tokens = text.size() - 100;
  EXPECT_TRUE(warm(reading(text)).is_whole());
  settings.min_tokens = 8000;
  world.count_tokens = [](std::string_view counted) { return counted.size() / 4; };
  EXPECT_TRUE(warm(reading(text + "1")).is_whole());
  settings.min_tokens = 4000;
  EXPECT_EQ(warm(reading(text + "2")).outcome, PagingOutcome::paged);
}

TEST_F(PagingCut, AShortTurnAsksNothingOfTheWorld) {
  world = {};
  EXPECT_EQ(send({user(text), reply(), user(question)}).outcome, PagingOutcome::none);
}

TEST_F(PagingCut, ContentWithoutLinesIsServedWhole) {
  std::string one_line = text;
  std::ranges::replace(one_line, '\n', ' ');
  for (const std::string& content : {one_line, json::escape(text), notes({{50, one_line + one_line}}, 100)}) {
    const Served served = warm(reading(content));
    EXPECT_EQ(served.outcome, PagingOutcome::no_lines);
    EXPECT_TRUE(served.is_whole());
  }
}

TEST_F(PagingCut, HistoryIsNeverPaged) {
  send(reading(text), false);
  const Served served =
      send(reading(text) + Messages{reply(), user(notes({{99, answer}}, 400, 1) + "\n\n" + question)});
  EXPECT_EQ(served.outcome, PagingOutcome::paged);
  EXPECT_EQ(served.contents[2], text);
}

TEST_F(PagingCut, ContentThatWasServedWholeStaysWhole) {
  send({user(text)}, false);
  const Served served = send({user(text), user(question)});
  EXPECT_EQ(served.outcome, PagingOutcome::cached);
  EXPECT_TRUE(served.is_whole());
}

TEST_F(PagingCut, WhatASlotHoldsOfANewMessageIsNotCut) {
  world.uncached_tokens = [](std::string_view) { return 50; };
  EXPECT_EQ(send({user(text + "\n\n" + question)}).outcome, PagingOutcome::cached);
  world.uncached_tokens = [](std::string_view) { return text.size(); };
  const Served served = send({user(text + "\n" + notes({{200, answer}}, 400, 1) + "\n\n" + question)});
  EXPECT_EQ(served.outcome, PagingOutcome::paged);
  EXPECT_THAT(served.contents[0], StartsWith(text));
}

TEST_F(PagingCut, OnlyListedToolsArePagedAndShortResultsStayWhole) {
  settings.tools = {"read"};
  const std::string brief = notes({{30, answer}}, 60);
  const Served served = warm({user(question), calls({call("a", "shell"), call("b"), call("c")}), result("b", text),
                              result("a", text), result("c", brief)});
  EXPECT_LT(served.contents[2].size(), text.size() / 2);
  EXPECT_EQ(served.contents[3], text);
  EXPECT_EQ(served.contents[4], brief);
}

TEST_F(PagingCut, ParallelResultsReachTheMinimumTogetherAndEachAnswersItsOwnCall) {
  settings.min_tokens = text.size() * 3 / 2;
  const Served served =
      warm({user("Go on."),
            calls({call("a", "grep", R"({"workload":"porter"})"), call("b", "grep", R"({"p":["workload"]})")}),
            result("a", text), result("b", text)});
  EXPECT_THAT(served.contents[2], AllOf(HasSubstr(aside), Not(HasSubstr(answer))));
  EXPECT_THAT(served.contents[3], AllOf(HasSubstr(answer), Not(HasSubstr(aside))));
}

TEST_F(PagingCut, TheQuestionIsFoundAndStaysWholeWhereverItStands) {
  const std::string wordy = std::string(900, 'x') + "\n" + question + "\n" + std::string(600, 'y');
  const std::string order = "Find the workload retry limit";
  const std::vector<std::pair<std::string, Messages>> cases{
      {question, {user(question + "\n" + text)}},
      {question, {user(text + "\n" + question)}},
      {order, {user(order + ":\n" + text)}},
      {order, {user(text + "\n\n" + order)}},
      {wordy, {user("Hi.\n\n" + wordy + "\n\n" + text)}},
      {wordy, {user(text + "\n\n" + wordy + "\n\nThanks.")}},
      {order, {user("```\n" + text + "\n```\n" + order + "\n```\n" + notes({}) + "\n```")}},
      {question, {user(text + "\n\n" + question + "\n\n" + notes({}))}},
      {question, {user(text), user(question)}},
      {question,
       {fmt::format(R"({{"role":"user","content":[{{"type":"image_url"}},{{"type":"text","text":{}}},{}]}})",
                    json::quote(text), json::quote(question))}},
      {question, {user(question), reply(), user(text)}}};
  for (const auto& [asked, messages] : cases) {
    Rig rig;
    if (messages.size() == 3) rig.send({messages[0]});
    const Served served = rig.send(messages);
    EXPECT_EQ(served.outcome, PagingOutcome::paged) << messages[0].substr(0, 80);
    EXPECT_THAT(served.body, AllOf(HasSubstr(json::escape(asked)), HasSubstr(answer))) << messages[0].substr(0, 80);
  }
}

TEST_F(PagingCut, AQuestionThatPointsNowhereGetsTheWholeText) {
  for (const auto* asked : {"Summarize this, please.", "What about zebras?", "Is there filler?"}) {
    const Served served = warm(reading(text, asked));
    EXPECT_EQ(served.outcome, PagingOutcome::no_signal) << asked;
    EXPECT_TRUE(served.is_whole());
  }
}

TEST_F(PagingCut, ARerankerDecidesInPlaceOfBm25WithLogitsOrProbabilities) {
  for (const auto& range : {std::pair(-11.0, 4.0), std::pair(0.001, 0.9)}) {
    world.reranker = [&](std::string_view query, Passages passages) {
      EXPECT_THAT(query, HasSubstr("doorman"));
      std::vector<double> scores;
      for (const auto passage : passages)
        scores.push_back(passage.find(aside) == std::string::npos ? range.first : range.second);
      return scores;
    };
    const Served served = warm(reading(text, fmt::format("Who is doorman {}?", range.first)));
    EXPECT_THAT(served.contents[2], AllOf(HasSubstr(aside), Not(HasSubstr(answer))));
  }
}

TEST(PagingScore, ARerankerGetsABoundedNumberOfPassagesWithTheLikeliestAmongThem) {
  std::vector<std::string_view> passages(5000, "filler");
  passages[3210] = answer;
  const Reranker reranker = [](std::string_view, Passages given) {
    EXPECT_EQ(given.size(), 1024U);
    return std::vector<double>(given.size(), 0.5);
  };
  EXPECT_EQ(score_reranked(reranker, question, passages)[3210].relevance, 0.5);
}

TEST(PagingScore, RareWordsAndWholeIdentifiersRankFirst) {
  std::vector<std::string_view> passages(20, "filler");
  passages[0] = "RETRY_LIMIT";
  passages[1] = "limit, then retry";
  passages[2] = "retries";
  passages[3] = passages[4] = "limits";
  const std::vector<Score> scores = score_bm25("what is retryLimit", passages);
  for (std::size_t i = 0; i < 3; ++i) EXPECT_GT(scores[i].weight, scores[i + 1].weight) << i;
  EXPECT_EQ(scores[5].weight, 0);
}

TEST(PagingTerms, IdentifiersEndingsCaseEscapesAndScriptsMeet) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"parseHTTPHeader2", "parse http header 2"}, {"retried stopping caches", "retry stop cache"},
      {"a\nnight\tterm\\next", "night term next"}, {"\x1b[1;31merror\x1b[0m", "error"},
      {"ОШИБКА École—x", "ошибка école"},          {"数据库连接超时。", "连接 超时"}};
  for (const auto& [written, asked] : cases) EXPECT_THAT(terms_of(written), IsSupersetOf(terms_of(asked))) << written;
  EXPECT_EQ(terms_of("retryLimit"), terms_of("RETRY_LIMIT"));
  EXPECT_NE(terms_of("100"), terms_of("10"));
}

}  // namespace
}  // namespace warmline::paging::support
