#include "proxy/hosts/fronts.hpp"

#include <gtest/gtest.h>

namespace warmline::proxy {
namespace {

TEST(Hosts, OneWithoutKeysLetsConversationsMoveOnlyOnLoopback) {
  config::Config host;
  EXPECT_TRUE(may_move_conversations(host, "", {}));
  host.listen.host = "0.0.0.0";
  EXPECT_FALSE(may_move_conversations(host, "", {}));
  host.tenants = {{.name = "front", .front = true}, {.name = "other"}};
  EXPECT_TRUE(may_move_conversations(host, "front", {}));
  EXPECT_FALSE(may_move_conversations(host, "other", {}));
}

}  // namespace
}  // namespace warmline::proxy
