// Where the remote tier is, and how warmline is let in.
#pragma once

#include "config/load.hpp"

namespace warmline::config {

// What `snapshots.remote` names.
struct RemotePlace {
  std::string bucket;  // empty: a folder
  std::string path;    // of the folder, or the prefix in the bucket without a slash at either end
};

// Throws ConfigError, which never quotes the text.
[[nodiscard]] RemotePlace parse_remote(std::string_view text);

struct S3Access {
  std::string bucket_url;  // without a slash at its end
  std::string region;
  std::string key_id;
  std::string secret_key;
  std::string session_token;
  std::string ca_file;
};

// From AWS's usual variables. Throws ConfigError.
[[nodiscard]] S3Access s3_access(const std::string& bucket, const EnvLookup& env);

}  // namespace warmline::config
