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

TEST(Cluster, ASourceOfWorkersIsOneOfANameAFileAndAService) {
  const auto with = [](const std::string& source) { return parse("models: [{name: m, discovery: [" + source + "]}]"); };
  EXPECT_EQ(with("{dns: 'gpu:8080', engine: warmline}").models[0].discovery[0].dns.text(), "http://gpu:8080");
  for (const char* source : {"{engine: llama}", "{dns: gpu, file: list}", "{dns: gpu, kubernetes: {service: s}}"}) {
    EXPECT_THAT([&] { return with(source); },
                ThrowsMessage<ConfigError>(
                    AllOf(HasSubstr("discovery[0]"), HasSubstr("exactly one of dns, file and kubernetes"))));
  }
}

TEST(Cluster, AServiceIsNamedAsKubernetesWouldTakeIt) {
  const auto with = [](const std::string& keys) {
    return parse("models: [{name: m, discovery: [{kubernetes: {" + keys + "}}]}]");
  };
  EXPECT_EQ(with("service: vllm, namespace: ml, port: 8000").models[0].discovery[0].kubernetes,
            (Kubernetes{"vllm", "ml", "8000"}));
  for (const auto& [keys, key] : {std::pair("service: ml/vllm", "service"),
                                  {"service: vllm.ml.svc", "service"},
                                  {"port: http", "service"},
                                  {"service: s, namespace: ../x", "namespace"},
                                  {"service: s, port: 70000", "port"}}) {
    const std::string written = keys;
    EXPECT_THAT([&] { return with(written); }, ThrowsMessage<ConfigError>(HasSubstr(std::string("kubernetes.") + key)));
  }
}

}  // namespace
}  // namespace warmline::config
