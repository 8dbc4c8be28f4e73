// How to reach one HTTP server.
#pragma once

#include <filesystem>
#include <memory>
#include <string>

#include "base/http/message.hpp"
#include "base/http/tls.hpp"
#include "config/config.hpp"

namespace warmline::workers {

struct Peer {
  // An HTTPS server is verified against `ca_file`, or against the system's roots if that is empty. Throws
  // std::runtime_error if they cannot be loaded.
  explicit Peer(config::Url its_url, const std::string& api_key = {}, const std::filesystem::path& ca_file = {})
      : url(std::move(its_url)), tls(url.https ? http::TlsContext::for_workers(ca_file) : nullptr) {
    if (!api_key.empty()) credentials.add("Authorization", "Bearer " + api_key);
  }

  config::Url url;
  std::shared_ptr<const http::TlsContext> tls;  // null for plain HTTP
  http::Fields credentials;
};

}  // namespace warmline::workers
