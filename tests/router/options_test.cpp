#include <gtest/gtest.h>

#include "tests/router/conversation.hpp"

namespace warmline::router {
namespace {

constexpr const char* low_effort = R"("reasoning_effort":"low",)";

TEST(TemplateOptions, AreInNoKeyAndAreKeptForTheNextTurn) {
  Gateway gateway;
  std::vector<std::string> messages{said("user", "One.")};
  const Key key = gateway.send(request(messages, low_effort), Reply{.content = "Yes.", .finish_reason = "stop"}).key;
  EXPECT_EQ(key, Gateway().send(request(messages)).key);

  messages.insert(messages.end(), {said("assistant", "Yes."), said("user", "Two.")});
  const auto other_options = [&](const std::string& fields) {
    const std::string body = request(messages, fields);
    const json::Outline outline(body);
    const Transcript transcript(outline.root(), 10);
    const Canonical keys = canonicalize(transcript, gateway.hasher, {}, gateway.tenant, "m");
    const History history(transcript, keys, gateway.hasher, gateway.memory, {});
    return history.other_options(history.links()[1], {});
  };
  EXPECT_EQ(other_options(low_effort), std::nullopt);
  EXPECT_EQ(other_options(""), R"({"reasoning_effort":"low"})");
  gateway.memory.spellings.clear();
  EXPECT_EQ(other_options(""), "");
}

TEST(TemplateOptions, AConversationThatWasStoredUnderThemKeepsItsKeys) {
  constexpr Key meaning{7, 7};
  const std::string body = request({said("system", "Be brief."), said("user", "Old.")}, low_effort);
  const json::Outline outline(body);
  for (const bool by_meaning : {false, true}) {
    Gateway gateway;
    const Canonical plain = canonicalize(Transcript(outline.root(), 10), gateway.hasher, {}, gateway.tenant, "m");
    const auto settled = [&] {
      Canonical keys = plain;
      settle_options(keys, meaning, gateway.hasher, gateway.memory);
      return keys.links.back().key;
    };
    EXPECT_EQ(settled(), plain.links.back().key);
    Key stored = root_key(plain, by_meaning ? meaning : plain.options, gateway.hasher);
    for (const Link& link : plain.links) stored = chain(gateway.hasher, stored, link.digest);
    gateway.memory.put(stored, {});
    EXPECT_EQ(settled(), stored);
  }
}

}  // namespace
}  // namespace warmline::router
