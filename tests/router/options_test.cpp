#include <gtest/gtest.h>

#include "tests/router/conversation.hpp"

namespace warmline::router {
namespace {

// The last key of a request, for an engine that ignores all options.
Key key_without_options(Gateway& gateway, const std::string& body) {
  const json::Outline outline(body);
  Canonical keys = canonicalize(Transcript(outline.root(), 10), gateway.hasher, {}, gateway.tenant, "m");
  settle_options(keys, {}, gateway.hasher, gateway.memory);
  return keys.links.back().key;
}

TEST(KeyByMeaning, IgnoredOptionsLeaveTheKeysButAConversationStoredUnderThemIsStillFound) {
  Gateway gateway;
  const std::string low = R"("reasoning_effort":"low",)";
  const std::vector<std::string> stored{said("system", "Be brief."), said("user", "Old.")};
  const std::vector<std::string> fresh{said("system", "Be brief."), said("user", "New.")};
  const Key literal = gateway.send(request(stored, low)).key;
  EXPECT_EQ(key_without_options(gateway, request(stored, low)), literal);
  const Key meant = key_without_options(gateway, request(fresh, low));
  EXPECT_EQ(meant, gateway.send(request(fresh)).key);
}

}  // namespace
}  // namespace warmline::router
