#include "proxy/hosts/copied_snapshot.hpp"

#include <gmock/gmock.h>

namespace warmline::proxy {
namespace {

Tokens opening_then(std::size_t count, Token token) {
  Tokens tokens(500, 1);
  tokens.insert(tokens.end(), count, token);
  return tokens;
}

TEST(CopiedSnapshot, OneThatOnlyOpensAlikeIsNotAConversationsOwn) {
  const Tokens next_prompt = opening_then(200, 2);
  EXPECT_TRUE(holds_only_own_text(opening_then(100, 2), next_prompt, 740));
  EXPECT_TRUE(holds_only_own_text(opening_then(239, 3), next_prompt, 740)) << "its reply is spelled otherwise";
  EXPECT_FALSE(holds_only_own_text(opening_then(30, 3), next_prompt, 740));
  EXPECT_FALSE(holds_only_own_text(opening_then(9000, 3), next_prompt, 740));
}

}  // namespace
}  // namespace warmline::proxy
