#include "workers/batching/offload/offloading.hpp"

#include <algorithm>

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <re2/re2.h>

#include "base/clock.hpp"
#include "base/random_hex.hpp"
#include "base/scope_exit.hpp"
#include "telemetry/metric_names.hpp"
#include "transcript/json/writer.hpp"
#include "workers/batching/offload/weights_name.hpp"

namespace warmline::workers::batching {
namespace {

using namespace std::chrono_literals;

// The engine answers between two steps, and a long prefill is one.
constexpr auto locate_timeout = 500ms;
// A conversation that it served this lately is taken to be in its memory still.
constexpr Seconds still_in_memory{30};
constexpr auto prefetch_timeout = 10s;
constexpr auto background_timeout = 60s;

Key conversation_key(std::uint64_t conversation) { return {conversation, 1}; }

// vLLM counts what it has asked its connector for, so it shows one only after a first request.
bool has_connector(const Services& services, const HttpClient& http, const EngineTraits& traits,
                   std::string_view model) {
  if (traits.offload.counter.empty()) return false;
  const auto metrics = [&] { return http.get(traits.protocol->load_route, services.for_probe()).body; };
  const std::string before = metrics();
  if (shows_connector(traits, before)) return true;
  if (!read_counter(before, traits.offload.counter) || read_counter(before, "vllm:generation_tokens_total") > 0.0)
    return false;
  json::Object body;
  body.text("model", model).text("prompt", "Hello there.").number("max_tokens", 1);
  try {
    http.post("/v1/completions", body.str(), services.in_background(5s));
  } catch (const Error& error) {
    if (error.fault() != Fault::silent) throw;
  }
  return shows_connector(traits, metrics());
}

// In such a fleet, a connector is most likely there only to transfer prefills.
bool has_prefill_workers(const config::Model& model) {
  const auto prefills = [](const config::Duties& duties) { return duties.role == config::Role::prefill; };
  return std::ranges::any_of(model.workers, prefills, &config::WorkerConfig::duties) ||
         std::ranges::any_of(model.discovery, prefills, &config::Discovery::duties);
}

// Nothing unless the engine has that route. An engine that is too busy to answer has it.
std::optional<bool> keeps_on_disk(const Services& services, const HttpClient& http, const EngineTraits& traits,
                                  std::string_view model) {
  json::Object body;
  body.text("model", model).raw("messages", R"([{"role":"user","content":"Hi."}])");
  try {
    HttpReply reply = http.post(traits.offload.locate_route, body.str(), services.in_background(5s));
    if (reply.status != 200) return std::nullopt;
    return json::Document(std::move(reply.body))["disk"].is_true();
  } catch (const Error& error) {
    if (error.fault() != Fault::silent) throw;
    return true;
  }
}

// The engine serves without its LMCache, so that may be away.
void probe_lmcache(const Services& services, const config::EngineCache& cache, json::Value served,
                   OffloadFindings& found) {
  const std::string url = cache.lmcache.value().text();
  try {
    const LmcacheStatus status =
        found.lmcache.emplace(cache, services.settings->timeouts, served["root"].text()).status(services.for_check());
    found.shape.value().chunk = std::max<std::size_t>(status.chunk, 1);
    if (status.model.empty()) found.notes += fmt::format(" Its engine is not registered with the LMCache at {}.", url);
  } catch (const Error& error) {
    found.notes += fmt::format(" Its LMCache at {} gave no status: {}.", url, error.what());
  }
}

}  // namespace

std::optional<double> read_counter(std::string_view metrics, std::string_view name) {
  const RE2 sample(fmt::format(R"((?m)^{}(?:\{{.*\}})? (\d[-+.e\d]*))", RE2::QuoteMeta(name)));
  std::optional<double> sum;
  re2::StringPiece rest(metrics);
  for (double value = 0; RE2::FindAndConsume(&rest, sample, &value);) sum = sum.value_or(0) + value;
  return sum;
}

bool shows_connector(const EngineTraits& traits, std::string_view metrics) {
  return !traits.offload.counter.empty() && read_counter(metrics, traits.offload.counter) > 0.0;
}

std::optional<router::Located> read_located(json::Value answer, std::size_t& tokens) {
  constexpr std::size_t most_tokens = std::size_t{1} << 30U;
  constexpr double longest_wait_s = 3600;
  tokens = answer["tokens"].count().value_or(0);
  if (tokens == 0 || tokens > most_tokens) return std::nullopt;
  const auto part = [&](std::string_view name) { return std::min(answer[name].count().value_or(0), tokens); };
  return router::Located{.in_memory = part("ram_tokens"),
                         .on_disk = answer["resume_from"].escaped() == "disk" ? part("disk_tokens") : 0,
                         .wait = Seconds(std::clamp(answer["wait_seconds"].number().value_or(0), 0.0, longest_wait_s))};
}

OffloadFindings probe_offload(const Services& services, const Endpoint& endpoint, const EngineTraits& traits,
                              std::string_view model, json::Value served, RouteReader& routes) {
  const config::EngineCache& cache = endpoint.config.duties.cache;
  const HttpClient http = endpoint.http(services.settings->timeouts);
  const bool is_declared = cache.lasting == true || !cache.shared.empty() || cache.lmcache || !cache.weights.empty();
  const auto is_on = [&](const Reading& setting) {
    const json::Value value = routes.read(setting);
    return value.is_true() || value.is_string();
  };
  if (!is_declared && traits.protocol != nullptr && std::ranges::none_of(traits.offload.settings, is_on) &&
      !has_connector(services, http, traits, model))
    return {};

  OffloadFindings found;
  router::OffloadShape& shape = found.shape.emplace(router::OffloadShape{.lasts = cache.lasting});
  const std::string group = !cache.shared.empty() || !cache.lmcache ? cache.shared : cache.lmcache->text();
  if (!group.empty()) shape.group = services.hasher(group).low | 1U;
  if (cache.lmcache) probe_lmcache(services, cache, served, found);
  if (!traits.offload.locate_route.empty()) {
    const std::optional<bool> on_disk = keeps_on_disk(services, http, traits, model);
    found.locates = on_disk.has_value();
    if (!shape.lasts) shape.lasts = on_disk;
  }
  if (!traits.takes_salt) {
    found.weights = name_by_file(services, endpoint, traits);
  } else if (const std::optional<Key> name = name_by_logprobs(services, endpoint, model)) {
    found.weights = *name;
  } else {
    found.weights = services.hasher(random_hex(16));
    found.notes +=
        " It gave no logprobs by which to know its weights, so it reads no KV that was stored before now. Name them in "
        "`cache.weights`.";
  }
  shape.weights = found.weights.low;
  return found;
}

bool Offloading::should_locate(const router::RouteRequest& route) const {
  if (!found_.locates) return false;
  const auto served = served_.find(conversation_key(route.conversation));
  return !served || steady_now() - *served > still_in_memory;
}

void Offloading::note_served(std::uint64_t conversation) const {
  if (found_.locates) served_.put(conversation_key(conversation), std::make_shared<const Seconds>(steady_now()), 1);
}

void Offloading::locate(std::string_view chat, router::RouteRequest& route, const Cancelled& cancelled) const {
  const HttpClient http = engine_.endpoint->http(engine_.services.settings->timeouts);
  std::size_t tokens = 0;
  try {
    const json::Document answer(http.post(traits_.offload.locate_route, chat, {locate_timeout, cancelled}).body);
    route.located = read_located(answer.root(), tokens);
  } catch (const Error& error) {
    if (error.fault() == Fault::cancelled) throw;
  }
  if (!route.located) return engine_.services.metrics.add(metric::cache_failures, {"prefetch"});
  route.located->worker = engine_.endpoint->id;
  for (router::PrefixKey& prefix : route.prefixes)
    prefix.tokens = prefix.tokens * tokens / std::max<std::size_t>(route.estimated_tokens, 1);
  route.estimated_tokens = tokens;
  route.is_counted = true;
}

void Offloading::in_background(Errands& errands, std::function<void(const HttpClient&)> call) const {
  const Services& services = engine_.services;
  if (++errands.under_way > errands.most) {
    --errands.under_way;
    return services.metrics.add(metric::cache_failures, {errands.step});
  }
  services.pool.post(
      [this, &services, &errands, call = std::move(call), kept_alive = engine_.shared_from_this()]() mutable {
        const ScopeExit done([&errands] { --errands.under_way; });
        try {
          std::exchange(call, nullptr)(engine_.endpoint->http(services.settings->timeouts));
        } catch (const Error&) {
          services.metrics.add(metric::cache_failures, {errands.step});
        }
      });
}

void Offloading::load(std::string chat) const {
  in_background(prefetches_, [this, chat = std::move(chat)](const HttpClient& http) {
    const std::string_view route = traits_.offload.load_route;
    body_of(http.post(route, chat, engine_.services.in_background(background_timeout)), route);
  });
}

void Offloading::prefetch(std::uint64_t conversation, Tokens ids, std::string salt) const {
  if (is_prefetching(conversation)) return;
  in_background(prefetches_,
                [this, ids = std::move(ids), salt = std::move(salt),
                 promise = engine_.services.texts.promise(conversation_key(conversation))](const HttpClient&) {
                  found_.lmcache.value().prefetch(ids, salt, engine_.services.in_background(prefetch_timeout));
                });
}

bool Offloading::is_prefetching(std::uint64_t conversation) const {
  return found_.lmcache && engine_.services.texts.is_promised(conversation_key(conversation));
}

void Offloading::await_prefetch(std::uint64_t conversation) const {
  engine_.services.texts.wait_for(conversation_key(conversation));
}

bool Offloading::stores_replies() const {
  if (!found_.shape || !traits_.offload.skips_replies) return false;
  // Without its replies, a long conversation could never show that the cache lasts.
  return found_.shape->group != 0 ||
         found_.shape->lasts.value_or(!has_prefill_workers(engine_.endpoint->model->config));
}

// LMCache takes every chunk that the GPU has for stored, and an engine computes at least a prompt's last block. So each
// chunk is stored by a prompt that ends with it, and by no longer one.
void Offloading::store_reply(Tokens ids, std::size_t prompt_tokens, std::string salt, http::Fields headers) const {
  constexpr std::size_t usual_chunk = 256;
  const std::size_t chunk = found_.shape.value().chunk > 1 ? found_.shape.value().chunk : usual_chunk;
  const std::size_t first = prompt_tokens - (prompt_tokens % chunk) + chunk;
  if (const std::size_t context = engine_.profile().context; context > 0 && ids.size() >= context)
    ids.resize(context - 1);
  if (first > ids.size()) return;
  in_background(stores_, [this, chunk, first, ids = std::move(ids), salt = std::move(salt),
                          headers = std::move(headers)](const HttpClient& http) {
    CallOptions options = engine_.services.in_background(background_timeout);
    options.headers = headers;
    for (std::size_t end = first; end <= ids.size(); end += chunk) {
      json::Object body;
      body.text("model", engine_.profile().model).text("cache_salt", salt).number("max_tokens", 1);
      body.raw("prompt", fmt::format("[{}]", fmt::join(TokenSpan(ids).first(end), ",")));
      Reply reply;
      reply.absorb(
          json::Document(body_of(http.post("/v1/completions", body.str(), options), "/v1/completions")).root());
      engine_.services.metrics.add(metric::ordered_tokens, {engine_.endpoint->model->config.name, "settle"},
                                   static_cast<double>(reply.usage.prefilled()));
    }
  });
}

}  // namespace warmline::workers::batching
