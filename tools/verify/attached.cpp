#include "tools/verify/attached.hpp"

#include <fmt/format.h>

#include "config/load.hpp"
#include "transcript/json/document.hpp"
#include "workers/calls/http_client.hpp"

namespace warmline::verify {
namespace {

constexpr auto reach_timeout = std::chrono::seconds(10);

// A slot has no task until its first request.
bool are_unused(json::Value slots) {
  bool unused = slots.is_array();
  for (const json::Value slot : slots) unused = unused && !slot["id_task"];
  return unused;
}

}  // namespace

std::string inspect_attached(const config::WorkerConfig& worker, bool may_evict) {
  const workers::HttpClient http(workers::Peer(worker.url, worker.api_key, worker.ca_file), reach_timeout);
  const auto get = [&](std::string_view path) {
    try {
      workers::HttpReply reply = http.get(path, {});
      if (reply.status == 503) throw workers::declined("it is not ready");
      return json::Document(std::move(reply.body));
    } catch (const Error& error) {
      throw std::runtime_error(fmt::format("no answer from the worker {}: {}", worker.url.text(), error.what()));
    }
  };
  const json::Document props = get("/props");
  const bool has_slots = props["total_slots"] || props["role"].escaped() == "router";
  if (!has_slots) return get("/version")["version"].text();
  if (may_evict || are_unused(get("/slots").root())) return {};
  throw config::ConfigError(fmt::format(
      "the llama-server at {} may hold others' conversations, and verify would overwrite all its slots. Use --model to "
      "verify an engine of your own, or stop this one's other clients and add --evict",
      worker.url.text()));
}

}  // namespace warmline::verify
