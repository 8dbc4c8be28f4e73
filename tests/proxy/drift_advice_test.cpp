#include "proxy/doctor/drift_advice.hpp"

#include <fmt/format.h>
#include <gmock/gmock.h>

#include "transcript/json/document.hpp"
#include "transcript/json/text.hpp"
#include "transcript/json/writer.hpp"
#include "workers/model_settings.hpp"

namespace warmline::proxy {
namespace {

using testing::ElementsAre;

struct Asked {
  std::string role = "system";
  std::string user_agent;
  config::Drift in_force;
  bool may_quote = true;
};

// All rules of the advice: the names first.
std::vector<std::string> advice(const std::string& before, const std::string& now, const Asked& asked = {}) {
  const json::Document first(json::Object().text("role", asked.role).text("content", before).str());
  const json::Document second(json::Object().text("role", asked.role).text("content", now).str());
  const Message earlier = read_message(first.root());
  const Message later = read_message(second.root());
  config::Drift rules = advise_on_drift({{&earlier, 1}, {&later, 1}, asked.user_agent}, asked.in_force, asked.may_quote)
                            .value_or(config::Drift());
  for (const auto* patterns : {&rules.volatile_system, &rules.moving_reminders})
    rules.agents.insert(rules.agents.end(), patterns->begin(), patterns->end());
  return rules.agents;
}

std::string prompt_with(std::string_view frame, std::string_view block) {
  return "You help with code.\n\n" + fmt::format(fmt::runtime(frame), block) + "\n\nKeep answers short.";
}

TEST(DriftAdvice, APatternFromTwoVersionsOfABlockHidesAThirdAndNothingElse) {
  const std::vector<std::pair<std::string, std::array<std::string, 3>>> blocks{
      {"<repo kind=\"git\">{}</repo>\n<repo kind=\"notes\">Keep notes</repo>", {"clean", "?? a\n M b", "\n\n?? c\n"}},
      {"<workspace id=\"1\">\n{}\n</workspace>",
       {std::string(300, 'x') + "\na", std::string(300, 'x') + "\nb\nc", "d"}},
      {"Changed files:\n{}", {"(none)", "- a.py\n- b.py", "- c.py"}},
      {"## Open tabs\n\n{}", {"a.py", "a.py\nb.py", "c.py\nd.py"}},
      {"The tree is\n```\n{}\n```", {"a", "a\nb", "c\n\nd"}},
      {"{}", {"vcs: main\nvcs: clean", "vcs: main\nvcs: ?? a", "vcs: dev\nvcs: M b\nvcs: M c"}},
      {"These are open now\n{}\nand nothing else is", {"a", "b\nc", "d\n\ne"}},
  };
  for (const auto& [frame, versions] : blocks) {
    const std::vector<std::string> patterns = advice(prompt_with(frame, versions[0]), prompt_with(frame, versions[1]));
    ASSERT_EQ(patterns.size(), 1U) << frame;
    const DriftRules rules(patterns, {}, false);
    const auto masked = [&](const std::string& text) {
      return rules.mask(Role::system, json::escape(text)).value_or("");
    };
    const std::string rest = masked(prompt_with(frame, versions[2]));
    EXPECT_EQ(rest, masked(prompt_with(frame, versions[0]))) << patterns[0];
    EXPECT_THAT(rest,
                testing::AllOf(testing::StartsWith("You help with code."), testing::EndsWith("Keep answers short.")));
    EXPECT_EQ(rest.find("Keep notes") == std::string::npos, frame.find("Keep notes") == std::string::npos);
  }
}

TEST(DriftAdvice, AReadyRuleComesFirstAndPatternsCoverTheRest) {
  const auto git = [](const char* status) {
    return fmt::format("```text\ngit: Current branch: main\ngit: {}\n```", status);
  };
  EXPECT_THAT(advice(git("(clean)"), git("?? a\ngit: ?? b"), {.may_quote = false}), ElementsAre("qwen-code"));
  const auto context = [](int day) {
    return fmt::format("Today's date: 2027-01-0{0}\n<context name=\"gitStatus\">?? {0}</context>", day);
  };
  EXPECT_THAT(advice(context(1), context(2)), ElementsAre("continue"));
  const std::string before = "Today's date: 2027-01-01\nSession: a";
  const std::string now = "Today's date: 2027-01-02\nSession: b";
  EXPECT_THAT(advice(before, now), ElementsAre("dates", R"(Session: \S+)"));
  EXPECT_THAT(advice(before, now, {.in_force = {.date_lines = true}}), ElementsAre(R"(Session: \S+)"));
  EXPECT_THAT(advice(before, now, {.may_quote = false}), ElementsAre()) << "a rule that would not end the miss";
}

TEST(DriftAdvice, AUsersOwnWordsGetNoRule) {
  const Asked user{.role = "user"};
  EXPECT_THAT(advice("Limit: 100", "Limit: 500", user), ElementsAre());
  EXPECT_THAT(advice("<query>Add it</query>", "<query>Drop it</query>", user), ElementsAre());
  EXPECT_THAT(advice("<tip>a</tip>Add it", "Drop it", user), ElementsAre());
  const std::string reminded = "<system-reminder>a</system-reminder>Add it";
  EXPECT_THAT(advice(reminded, "Add it", user), ElementsAre("(?s)<system-reminder[ >].*?</system-reminder>"));
  EXPECT_THAT(advice(reminded, "Add it", {"user", "QwenCode/0.24.4"}), ElementsAre("qwen-code"));
}

TEST(DriftAdvice, NamesStandForTheirRulesOnce) {
  const DriftRules rules = workers::drift_rules_of({.agents = {"claude-code", "qwen-code", "pi", "qwen-code"}});
  EXPECT_TRUE(rules.tidied_calls());
  EXPECT_EQ(rules.reminder_rules(), 1U);
  EXPECT_EQ(rules.mask(Role::system, R"(A\nCurrent date: 2027-01-01\ngit: a\ngit: b\nB)"), R"(A\nB)");
}

}  // namespace
}  // namespace warmline::proxy
