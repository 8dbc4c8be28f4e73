#include <gmock/gmock.h>

#include "config/load.hpp"

namespace warmline::config {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;
using testing::ThrowsMessage;

TEST(Cluster, AValkeyUrlMayHoldALoginAndADatabase) {
  EXPECT_EQ(parse_valkey("cache"), (Valkey{{"cache", 6379}}));
  EXPECT_EQ(parse_valkey("redis://[::1]/"), (Valkey{{"::1", 6379}}));
  EXPECT_EQ(parse_valkey("redis://:a/b@c@cache:1"), (Valkey{{"cache", 1}, "", "a/b@c"}));
  EXPECT_EQ(parse_valkey("valkey://me:p%3A@[::1]:2/3"), (Valkey{{"::1", 2}, "me", "p:", 3}));
  EXPECT_EQ(parse_valkey("rediss://cache:6380"), (Valkey{.address = {"cache", 6380}, .tls = true}));
}

TEST(Cluster, ABadValkeyUrlIsRefusedWithoutItsPassword) {
  for (const char* url : {"http://:hunter2@cache", "redis://:hunter2@cache/x", "redis://:hunter2@", "hunter2@c:0"})
    EXPECT_THAT([&] { return parse_valkey(url); }, ThrowsMessage<ConfigError>(Not(HasSubstr("hunter2")))) << url;
}

TEST(Cluster, ASourceOfWorkersIsEitherANameOrAFile) {
  const auto with = [](const std::string& source) { return parse("models: [{name: m, discovery: [" + source + "]}]"); };
  EXPECT_EQ(with("{dns: 'gpu:8080', engine: warmline}").models[0].discovery[0].dns.text(), "http://gpu:8080");
  for (const char* source : {"{engine: llama}", "{dns: gpu, file: list}"}) {
    EXPECT_THAT([&] { return with(source); },
                ThrowsMessage<ConfigError>(AllOf(HasSubstr("discovery[0]"), HasSubstr("either dns or file"))));
  }
}

}  // namespace
}  // namespace warmline::config
