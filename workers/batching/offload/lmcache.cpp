#include "workers/batching/offload/lmcache.hpp"

#include <algorithm>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/clock.hpp"
#include "transcript/json/document.hpp"
#include "transcript/json/writer.hpp"

namespace warmline::workers::batching {

LmcacheStatus read_lmcache_status(json::Value status, std::string_view root) {
  LmcacheStatus read{.chunk = status["chunk_size"].count().value_or(0)};
  for (const std::string_view engines : {"cache_context_meta", "non_cuda_context_meta"}) {
    for (const json::Value engine : status[engines]) {
      // Context parallelism adds its layout to the path.
      const std::string name = engine["model_name"].text();
      if (root.empty() || !name.starts_with(root) || (!read.model.empty() && read.model.size() <= name.size()))
        continue;
      read.model = name;
      read.world_size = engine["world_size"].count().value_or(1);
    }
  }
  return read;
}

Lmcache::Lmcache(const config::EngineCache& cache, const config::Timeouts& timeouts, std::string root)
    : http_(Peer(cache.lmcache.value(), cache.lmcache_api_key), timeouts.worker_connect), root_(std::move(root)) {}

LmcacheStatus Lmcache::status(const CallOptions& options) const {
  return read_lmcache_status(json::Document(body_of(http_.get("/status", options), "/status")).root(), root_);
}

// The server keeps a job until it has been seen to end.
void Lmcache::prefetch(TokenSpan ids, std::string_view salt, const CallOptions& options) const {
  constexpr std::string_view route = "/cache/prefetches";
  constexpr Seconds poll{0.01};
  // A turn may be waiting, so a server that hangs is given up on long before a slow disk is.
  const CallOptions brief{std::min<std::chrono::milliseconds>(options.timeout, std::chrono::seconds(1)),
                          options.cancelled};
  const Stopwatch watch;
  const LmcacheStatus server = status(brief);
  if (server.model.empty()) throw declined("LMCache does not know the model");
  json::Object body;
  body.text("model_name", server.model).number("world_size", server.world_size).text("cache_salt", salt);
  HttpReply reply = http_.post(route, body.raw("token_ids", fmt::format("[{}]", fmt::join(ids, ","))).str(), options);
  if (reply.status != 202) throw declined(fmt::format("{} answered {}", route, reply.status));
  const std::string job = json::Document(std::move(reply.body))["request_id"].text();
  if (job.empty()) return;  // the prompt is shorter than a chunk
  if (!std::ranges::all_of(job, [](unsigned char c) { return std::isalnum(c) != 0 || c == '-'; }))
    throw declined("LMCache gave its job a strange name");
  const std::string place = fmt::format("{}/{}", route, job);
  while (json::Document(body_of(http_.get(place, brief), route))["status"].escaped() == "pending") {
    if (Seconds(watch.seconds()) > options.timeout) throw declined("LMCache is slow to read its disk");
    pause(poll);
  }
}

}  // namespace warmline::workers::batching
