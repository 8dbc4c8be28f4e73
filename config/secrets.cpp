#include "config/secrets.hpp"

#include <algorithm>
#include <stdexcept>

#include <openssl/crypto.h>
#include <openssl/evp.h>

#include "base/ascii.hpp"
#include "config/load.hpp"
#include "config/percent.hpp"

namespace warmline::config {
namespace {

constexpr std::array<std::string_view, 3> key_variables{"WARMLINE_ADMIN_TOKEN", "WARMLINE_API_KEY",
                                                        "WARMLINE_WORKER_KEY"};
constexpr std::size_t long_secret_bytes = 16;
constexpr std::size_t min_fragment_bytes = 8;

// A short secret may be an ordinary word, and must not cost an engine its PATH. It counts only where it stands alone.
bool holds_secret(std::string_view value, std::string_view secret) {
  const auto joins = [&](std::size_t at) { return at < value.size() && is_word(value.substr(at, 1), "-_./"); };
  for (auto at = value.find(secret); at != std::string_view::npos; at = value.find(secret, at + 1)) {
    if (secret.size() >= long_secret_bytes || ((at == 0 || !joins(at - 1)) && !joins(at + secret.size()))) return true;
  }
  return false;
}

// As in "Bearer ${TOKEN}".
bool is_part_of_secret(std::string_view value, std::string_view secret) {
  return value.size() >= std::min(min_fragment_bytes, (secret.size() + 1) / 2) &&
         secret.find(value) != std::string_view::npos;
}

}  // namespace

Secret::Secret(std::string_view text) {
  if (EVP_Digest(text.data(), text.size(), digest_.data(), nullptr, EVP_sha256(), nullptr) != 1)
    throw std::runtime_error("SHA-256 failed");
}

Secret Secret::of_setting(std::string_view written) {
  Secret secret(written);
  if (!is_digest(written)) return secret;
  const std::string hex = lowercase(written.substr(digest_prefix.size()));
  if (hex.size() != 2 * secret.digest_.size() || hex.find_first_not_of("0123456789abcdef") != std::string::npos)
    throw ConfigError("needs exactly 64 hexadecimal digits after 'sha256:'");
  OPENSSL_hexstr2buf_ex(secret.digest_.data(), secret.digest_.size(), nullptr, hex.c_str(), '\0');
  if (secret == Secret("") || secret == Secret("\n")) throw ConfigError("is the hash of an empty key");
  return secret;
}

bool Secret::operator==(const Secret& other) const {
  return CRYPTO_memcmp(digest_.data(), other.digest_.data(), digest_.size()) == 0;
}

std::vector<Admin> admins_of(const Config& config) {
  std::vector<Admin> all = config.admins;
  if (!config.admin_token.empty()) all.push_back({"admin_token", config.admin_token});
  return all;
}

std::set<std::string> secrets_of(const Config& config) {
  std::set<std::string> secrets{config.cluster.secret};
  for (const Admin& admin : admins_of(config)) secrets.insert(admin.token);
  if (config.cluster.valkey) secrets.insert(config.cluster.valkey->password);
  if (config.snapshots.remote.starts_with("s3:")) {
    for (const char* name : {"AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"})
      secrets.emplace(trim(process_env(name).value_or("")));
  }
  if (config.tracing) {
    // A short header value is an id, such as "1", which CUDA_VISIBLE_DEVICES may hold too.
    for (const std::string& header : config.tracing->headers) {
      if (std::string value = header.substr(header.find('=') + 1); value.size() >= min_fragment_bytes)
        secrets.insert(std::move(value));
    }
  }
  for (const Tenant& tenant : config.tenants) {
    secrets.insert(tenant.api_key);
    secrets.insert(tenant.api_keys.begin(), tenant.api_keys.end());
  }
  for (const Model& model : config.models) {
    for (const WorkerConfig& worker : model.workers)
      secrets.insert({worker.api_key, worker.duties.cache.lmcache_api_key});
    for (const Discovery& source : model.discovery)
      secrets.insert({source.api_key, source.duties.cache.lmcache_api_key});
    if (model.paging.reranker) secrets.insert(model.paging.reranker->api_key);
  }
  secrets.erase("");
  return secrets;
}

bool reveals_secret(std::string_view variable, const std::set<std::string>& secrets) {
  const std::size_t equals = variable.find('=');
  if (std::ranges::count(key_variables, variable.substr(0, equals)) > 0) return true;
  const std::string_view value = trim(variable.substr(equals + 1));
  const std::string decoded = percent_decoded(value);  // as a password is in a URL
  return std::ranges::any_of(secrets, [&](const std::string& secret) {
    return holds_secret(value, secret) || holds_secret(decoded, secret) || is_part_of_secret(value, secret);
  });
}

}  // namespace warmline::config
