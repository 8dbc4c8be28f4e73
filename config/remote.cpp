#include "config/remote.hpp"

#include <algorithm>

#include <fmt/format.h>

#include "base/ascii.hpp"

namespace warmline::config {
namespace {

constexpr std::string_view s3_scheme = "s3://";
constexpr std::string_view folder_scheme = "file://";

std::string_view without_last_slashes(std::string_view text) { return text.substr(0, text.find_last_not_of('/') + 1); }

// The value of the first of these variables that has one.
std::string first_set(const EnvLookup& env, std::initializer_list<const char*> names) {
  for (const char* name : names) {
    std::string value(trim(env(name).value_or("")));
    if (!std::ranges::all_of(value, [](char c) { return c >= ' ' && c <= '~'; }))
      throw ConfigError(fmt::format("{} must be printable ASCII", name));
    if (!value.empty()) return value;
  }
  return {};
}

}  // namespace

RemotePlace parse_remote(std::string_view text) {
  if (text.starts_with(folder_scheme)) {
    const std::string_view folder = without_last_slashes(text.substr(folder_scheme.size()));
    if (!folder.starts_with('/')) throw ConfigError("a folder needs its whole path, as in file:///mnt/cache");
    return {"", std::string(folder)};
  }
  if (!text.starts_with(s3_scheme)) throw ConfigError("expected s3://bucket/prefix or file:///folder");
  const std::string_view path = without_last_slashes(text.substr(s3_scheme.size()));
  const std::string_view bucket = path.substr(0, path.find('/'));
  if (!is_word(bucket, "._-") || bucket.starts_with('.'))
    throw ConfigError("needs a bucket's name after s3://. Keys and an endpoint go in AWS's environment variables");
  // libcurl signs a path as it stands, and servers differ in what else they escape or tidy.
  if (!is_word(path, "._-/") || path.find("//") != std::string_view::npos || path.find("/.") != std::string_view::npos)
    throw ConfigError("the prefix takes letters, digits, '.', '_' and '-' between single slashes, and no leading '.'");
  return {std::string(bucket), std::string(path.substr(std::min(path.size(), bucket.size() + 1)))};
}

S3Access s3_access(const std::string& bucket, const EnvLookup& env) {
  S3Access access{.region = first_set(env, {"AWS_REGION", "AWS_DEFAULT_REGION"}),
                  .key_id = first_set(env, {"AWS_ACCESS_KEY_ID"}),
                  .secret_key = first_set(env, {"AWS_SECRET_ACCESS_KEY"}),
                  .session_token = first_set(env, {"AWS_SESSION_TOKEN"}),
                  .ca_file = env("AWS_CA_BUNDLE").value_or("")};
  if (access.key_id.empty() || access.secret_key.empty())
    throw ConfigError("S3 needs the environment variables AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY");
  if (access.region.empty()) access.region = "us-east-1";
  if (!is_word(access.region, "-_")) throw ConfigError("AWS_REGION must be a region's name, such as eu-west-1");
  if (const std::string endpoint = first_set(env, {"AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"}); !endpoint.empty()) {
    if ((!endpoint.starts_with("https://") && !endpoint.starts_with("http://")) || !is_word(endpoint, ":/.-_[]"))
      throw ConfigError("AWS_ENDPOINT_URL must be a URL such as https://s3.example.com, without a user or a query");
    access.bucket_url = fmt::format("{}/{}", without_last_slashes(endpoint), bucket);
    return access;
  }
  const std::string host =
      fmt::format("s3.{}.amazonaws.com{}", access.region, access.region.starts_with("cn-") ? ".cn" : "");
  // AWS's certificate covers only one more label.
  access.bucket_url =
      is_word(bucket, "-") ? fmt::format("https://{}.{}", bucket, host) : fmt::format("https://{}/{}", host, bucket);
  return access;
}

}  // namespace warmline::config
