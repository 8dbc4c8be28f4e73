#include <algorithm>
#include <array>

#include "workers/batching/probe.hpp"
#include "workers/host/engine.hpp"
#include "workers/llama/engine.hpp"

namespace warmline::workers {
namespace {

// In the order of detection. The last takes any server that lists its models.
constexpr std::array engine_kinds{
    &llama::engine_kind,
    &host::engine_kind,
    &batching::engine_kind,
};

}  // namespace

std::span<const std::string_view> engine_names() {
  static const std::vector<std::string_view> all = [] {
    std::vector<std::string_view> names;
    for (const EngineKind* kind : engine_kinds) std::ranges::copy(kind->names(), std::back_inserter(names));
    return names;
  }();
  return all;
}

std::shared_ptr<Engine> probe_engine(const Services& services, const std::shared_ptr<Endpoint>& endpoint) {
  const std::string& configured = endpoint->config.engine;
  const HttpClient http = endpoint->http(services.settings->timeouts);
  RouteReader routes(http, services.for_check());
  for (const EngineKind* kind : engine_kinds) {
    const std::string_view name = configured == config::detect_engine ? kind->detect(routes) : configured;
    if (std::ranges::count(kind->names(), name) > 0) return kind->probe(services, endpoint, name);
  }
  throw declined("there is no engine called " + configured);
}

}  // namespace warmline::workers
