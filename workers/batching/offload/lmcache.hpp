#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "config/config.hpp"
#include "transcript/json/outline.hpp"
#include "transcript/tokens.hpp"
#include "workers/calls/http_client.hpp"

namespace warmline::workers::batching {

// What an LMCache server tells in its /status.
struct LmcacheStatus {
  std::size_t chunk = 0;  // tokens; 0: that was no such status
  // Under which the engine is registered there. Empty if it is not.
  std::string model;
  std::size_t world_size = 0;
};

// `root` is the model's path, as its engine lists it.
LmcacheStatus read_lmcache_status(json::Value status, std::string_view root);

// The HTTP server of the LMCache that an engine uses. Calls block, and throw Error. Thread-safe.
class Lmcache {
 public:
  Lmcache(const config::EngineCache& cache, const config::Timeouts& timeouts, std::string root);

  [[nodiscard]] LmcacheStatus status(const CallOptions& options) const;
  // Returns when all chunks of these tokens that it has on disk are in its memory. The timeout is for all of that.
  void prefetch(TokenSpan ids, std::string_view salt, const CallOptions& options) const;

 private:
  HttpClient http_;
  std::string root_;
};

}  // namespace warmline::workers::batching
