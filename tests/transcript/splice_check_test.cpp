#include "transcript/splice_check.hpp"

#include <fmt/format.h>
#include <gtest/gtest.h>

#include "transcript/json/document.hpp"

namespace warmline::splice {
namespace {

// What a template may look at as it renders one message.
struct Place {
  std::string_view role;
  std::size_t earlier_calls = 0;
  std::size_t later_messages = 0;
};

using Addition = std::function<std::string(const Place&)>;

std::string nothing(const Place& /*place*/) { return ""; }

// The two give what stands before and after each message's text.
bool passes(const Addition& opening, bool with_calls, const Addition& closing = nothing) {
  const Render render = [&](std::string_view messages) {
    const json::Document list(fmt::format("[{}]", messages));
    Place place{.later_messages = list.root().size()};
    std::string text;
    for (const json::Value message : list.root()) {
      place.role = message["role"].escaped();
      --place.later_messages;
      text += fmt::format("<{}>{}{}{}{}</>", place.role, opening(place), message["content"].escaped(),
                          message["tool_calls"].first()["function"]["arguments"].escaped(), closing(place));
      place.earlier_calls += message["tool_calls"].size();
    }
    return text + "<assistant>";
  };
  return keeps_sample_history(render, {{"INPUT", "INPUT"}, {"REPLY", "REPLY"}, "</>"}, "", with_calls);
}

TEST(SpliceCheck, PassesATemplateThatOnlyRewritesOldReplies) {
  const auto thinks = [](const Place& at) { return at.role == "assistant" && at.later_messages < 2 ? "<think/>" : ""; };
  EXPECT_TRUE(passes(thinks, false));
  EXPECT_TRUE(passes(thinks, true));
}

TEST(SpliceCheck, FailsATemplateThatCountsCallsOnlyWhereThereAreCalls) {
  const auto counts = [](const Place& at) { return at.role == "tool" ? std::to_string(at.earlier_calls) : ""; };
  EXPECT_TRUE(passes(counts, false));
  EXPECT_FALSE(passes(counts, true));
}

TEST(SpliceCheck, FailsATemplateThatMovesTextToTheLastQuestion) {
  EXPECT_FALSE(passes([](const Place& at) { return at.later_messages == 0 ? "Be brief. " : ""; }, false));
}

TEST(SpliceCheck, FailsATemplateThatClosesOnlyTheLastResultOtherwise) {
  const auto closing = [](const Place& at) { return at.role == "tool" && at.later_messages > 0 ? " " : ""; };
  EXPECT_FALSE(passes(nothing, true, closing));
}

TEST(SpliceCheck, TakesARefusalForNoDifference) {
  EXPECT_TRUE(keeps_sample_history([](std::string_view) { return std::nullopt; }, {{"I", "I"}, {"R", "R"}}, "", true));
}

}  // namespace
}  // namespace warmline::splice
