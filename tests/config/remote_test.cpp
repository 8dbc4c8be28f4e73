#include "config/remote.hpp"

#include <fmt/format.h>
#include <gmock/gmock.h>

namespace warmline::config {
namespace {

using namespace std::chrono_literals;
using testing::AllOf;
using testing::HasSubstr;
using testing::Not;
using testing::ThrowsMessage;

Config with_snapshots(const std::string& section, const std::string& secret = "0123456789abcdef") {
  return parse(fmt::format("models: [{{name: m, workers: ['a:1']}}]\nsnapshots: {{{}}}\ncluster: {{secret: '{}'}}",
                           section, secret));
}

S3Access access_with(std::map<std::string, std::string> variables, const std::string& bucket = "kv") {
  variables.insert({{"AWS_ACCESS_KEY_ID", "id"}, {"AWS_SECRET_ACCESS_KEY", "hunter2"}});
  return s3_access(bucket, [&](const std::string& name) {
    return variables.contains(name) ? std::optional(variables.at(name)) : std::nullopt;
  });
}

TEST(Remote, IsABucketWithAPrefixOrAFolder) {
  const auto parts = [](const char* text) { return parse_remote(text).bucket + " " + parse_remote(text).path; };
  EXPECT_EQ(parts("s3://kv"), "kv ");
  EXPECT_EQ(parts("s3://kv.eu/a/b-1/"), "kv.eu a/b-1");
  EXPECT_EQ(parts("file:///mnt/my cache/"), " /mnt/my cache");
  for (const char* text : {"/mnt/hunter2", "file://hunter2", "file:///", "s3://", "s3:///a", "s3://id:hunter2@kv/a",
                           "s3://kv/a?hunter2", "s3://kv//a", "s3://kv/../a", "https://hunter2/kv"})
    EXPECT_THAT([&] { return parse_remote(text); }, ThrowsMessage<ConfigError>(Not(HasSubstr("hunter2")))) << text;
}

TEST(Remote, NeedsALongSecretAndSnapshots) {
  for (const char* secret : {"", "short"}) {
    EXPECT_THAT([&] { return with_snapshots("remote: 's3://kv'", secret); },
                ThrowsMessage<ConfigError>(HasSubstr("2: snapshots.remote: needs a cluster.secret")));
  }
  EXPECT_THAT([&] { return with_snapshots("remote: 's3://kv', enabled: false"); },
              ThrowsMessage<ConfigError>(HasSubstr("snapshots.enabled")));
}

TEST(Remote, HasSlotsSavedSoonerUnlessTheConfigSaysWhen) {
  EXPECT_EQ(with_snapshots("").snapshots.save_idle, 2min);
  EXPECT_EQ(with_snapshots("remote: 's3://kv'").snapshots.save_idle, 10s);
  EXPECT_EQ(with_snapshots("save_idle: 2m, remote: 's3://kv'").snapshots.save_idle, 2min);
}

TEST(Remote, FindsItsBucketByTheVariablesOfAws) {
  EXPECT_EQ(access_with({}).bucket_url, "https://kv.s3.us-east-1.amazonaws.com");
  EXPECT_EQ(access_with({{"AWS_DEFAULT_REGION", "eu-west-1"}}, "a.b").bucket_url,
            "https://s3.eu-west-1.amazonaws.com/a.b");
  EXPECT_EQ(access_with({{"AWS_DEFAULT_REGION", "eu-west-1"}, {"AWS_REGION", "auto"}}).region, "auto");
  EXPECT_EQ(access_with({{"AWS_ENDPOINT_URL", "http://all:1/"}}).bucket_url, "http://all:1/kv");
  EXPECT_EQ(access_with({{"AWS_ENDPOINT_URL", "http://all:1"}, {"AWS_ENDPOINT_URL_S3", "https://[::1]:2"}}).bucket_url,
            "https://[::1]:2/kv");
  const std::map<std::string, std::string> wrong{{"AWS_ACCESS_KEY_ID", ""},
                                                 {"AWS_REGION", "a:b"},
                                                 {"AWS_SESSION_TOKEN", "hunter2\r\nHost: a"},
                                                 {"AWS_ENDPOINT_URL", "https://id:hunter2@s3"}};
  for (const auto& variable : wrong) {
    EXPECT_THAT([&] { return access_with({variable}); },
                ThrowsMessage<ConfigError>(AllOf(HasSubstr(variable.first), Not(HasSubstr("hunter2")))));
  }
}

}  // namespace
}  // namespace warmline::config
