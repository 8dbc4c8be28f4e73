#include "workers/batching/probe.hpp"

#include <algorithm>
#include <array>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "transcript/json/text.hpp"
#include "workers/batching/engine.hpp"

namespace warmline::workers::batching {
namespace {

constexpr std::array<std::string_view, 3> context_fields{"max_model_len", "context_length", "context_window"};

// Detection needs the list. A server that the config calls openai may do without one.
void require_models(RouteReader& routes) {
  if (routes.status(models_route) != 404) routes.require(models_route);
}

// The entry of `listed` that turns go to, if it can be told.
json::Value served_model(json::Value listed, const EngineTraits& traits, const Endpoint& endpoint) {
  for (const json::Value entry : listed) {
    const std::string id = entry["id"].text();
    if (id == endpoint.model_name() || id == endpoint.model_name() + std::string(traits.default_tag)) return entry;
  }
  // Further names of one model have its root.
  std::size_t models = 0;
  for (const json::Value entry : listed) {
    const bool is_alias = entry["root"] && entry["root"].raw() == listed.first()["root"].raw() && !entry["parent"];
    if (models == 0 || !is_alias) ++models;
  }
  const bool plain = models == 1 || traits.naming != Naming::sole;
  return plain && (endpoint.config.model.empty() || traits.naming == Naming::any) ? listed.first() : json::Value();
}

// An adapter is listed with its model as its parent, and an alias with the same root.
ModelNames names_of(json::Value served, json::Value listed, const EngineTraits& traits) {
  ModelNames names{.others = traits.other_names};
  for (const json::Value entry : listed) {
    const bool is_alias =
        served["root"] && entry["root"].raw() == served["root"].raw() && !entry["parent"] && !served["parent"];
    if (!is_alias && entry["id"].raw() != served["id"].raw()) continue;
    const std::string id = names.listed.emplace_back(entry["id"].text());
    if (!traits.default_tag.empty() && id.ends_with(traits.default_tag))
      names.listed.push_back(id.substr(0, id.size() - traits.default_tag.size()));
  }
  return names;
}

std::string not_listed(json::Value listed, std::string_view model) {
  constexpr std::size_t most_shown = 5;
  constexpr std::size_t longest_name = 100;
  std::vector<std::string> names;
  for (const json::Value entry : listed) {
    if (names.size() < most_shown) names.push_back(json::quote(entry["id"].text().substr(0, longest_name)));
  }
  return fmt::format(" It does not list {} among its models ({}{}): set the worker's `model`.", json::quote(model),
                     fmt::join(names, ", "), listed.size() > most_shown ? ", ..." : "");
}

std::vector<std::string_view> names() {
  std::vector<std::string_view> all;
  for (const EngineTraits& traits : engine_table()) all.push_back(traits.name);
  return all;
}

std::string_view detect(RouteReader& routes) {
  routes.require(models_route);
  for (const EngineTraits& traits : engine_table()) {
    if (traits.owner.empty() ? static_cast<bool>(routes.read(traits.mark)) : traits.owner == routes.owner())
      return traits.name;
  }
  return engine_table().back().name;
}

void find_event_sources(RouteReader& routes, const Protocol& protocol, const Endpoint& endpoint, Findings& found) {
  const std::optional<config::Address>& given = endpoint.config.duties.kv_events.address;
  // An engine tells the address that it binds, which others cannot dial.
  found.events_host = given && !given->is_wildcard() ? given->host : endpoint.config.url.address.host;
  for (const std::size_t id : found.loads.ids.empty() ? std::vector<std::size_t>{0} : found.loads.ids) {
    EventSource source = protocol.read_source(routes.read({protocol.sources_route}), id);
    const std::size_t port = given ? given->port + id : source.port;
    if (port != source.port) source = {port > UINT16_MAX ? std::uint16_t{0} : static_cast<std::uint16_t>(port)};
    found.sources.push_back(source);
  }
  if (std::ranges::count(found.sources, 0, &EventSource::port) == std::ssize(found.sources)) found.sources.clear();
}

std::shared_ptr<Engine> probe(const Services& services, std::shared_ptr<Endpoint> endpoint, std::string_view name) {
  const EngineTraits& traits = *std::ranges::find(engine_table(), name, &EngineTraits::name);
  const HttpClient http = endpoint->http(services.settings->timeouts);
  RouteReader health(http, services.for_check());
  require_health(health, traits.health);
  RouteReader routes(http, services.for_probe());
  require_models(routes);  // health routes take no key, so a wrong one shows only here

  const std::string asked_for = endpoint->model_name();
  const json::Value listed = routes.read({models_route, "data"});
  const json::Value served = served_model(listed, traits, *endpoint);
  const bool has_own_name = traits.naming != Naming::any && served["id"].is_string();
  Profile profile{.engine = std::string(name),
                  .model = has_own_name ? served["id"].text() : endpoint->model_name(),
                  .names = names_of(served, listed, traits),
                  .pages = routes.read(traits.pages).is_true()};
  for (const std::string_view field : context_fields) {
    // One that pages takes prompts beyond its context.
    if (profile.context == 0 && !profile.pages) profile.context = served[field].count().value_or(0);
  }
  profile.summary = fmt::format("with a cache of its own, serving {}{}", json::quote(profile.model),
                                profile.context == 0 ? "" : fmt::format(" up to {} tokens", profile.context));
  Findings found{.notes = !served && !listed.empty() ? not_listed(listed, profile.model) : "", .asked_for = asked_for};
  if (traits.protocol != nullptr) {
    const Protocol& protocol = *traits.protocol;
    found.loads = loads_in(http.get(protocol.load_route, services.for_probe()), protocol);
    if (found.loads.block == 0) found.loads.block = routes.read(protocol.block).count().value_or(0);
    // An adapter's blocks have keys that their tokens do not show.
    if (endpoint->config.duties.kv_events.enabled && !served["parent"])
      find_event_sources(routes, protocol, *endpoint, found);
    const Tokenizer tokenizer(services, http, traits, profile.model, services.for_probe());
    const CallOptions briefly = services.in_background(std::chrono::seconds(5));
    found.chat = probe_template(tokenizer);
    found.takes_ids = found.chat && probe_prompt_ids(http, protocol, profile.model, found.chat->sample, briefly);
    if (found.takes_ids && probe_misled_parser(http, protocol, profile.model, tokenizer, found.chat->sample, briefly)) {
      profile.continues_answers = profile.continues_calls = false;
      found.notes +=
          " Its reasoning parser is misled by earlier reasoning in a prompt, so replies are served as clients replay "
          "them.";
    }
  }
  if (found.chat) {
    const Hasher same_everywhere("warmline profile");
    Digest digest(same_everywhere);
    for (const Token token : found.chat->sample) digest.add(static_cast<std::uint64_t>(token));
    profile.template_id = digest.add(profile.model).key().hex();
    profile.preparation = Preparation::described;
    profile.continues_calls = profile.continues_calls && found.chat->keeps_calls;
  }
  found.counts = routes.read(traits.counts).is_true();
  found.offload = probe_offload(services, *endpoint, traits, profile.model, served, routes);
  profile.prefetches = found.offload.locates || found.offload.lmcache;
  if (found.loads.ranks.size() > 1) profile.summary += fmt::format(" on {} ranks", found.loads.ranks.size());
  return std::make_shared<BatchingEngine>(services, std::move(endpoint), std::move(profile), traits, std::move(found));
}

}  // namespace

const EngineKind engine_kind{names, detect, probe};

void require_health(RouteReader& routes, std::string_view route) {
  // An older release may lack the route, and a gateway may hide it.
  if (route.empty() || routes.status(route) == 404) return require_models(routes);
  routes.require(route);
}

Loads loads_in(const HttpReply& reply, const Protocol& protocol) {
  return reply.status == 200 ? protocol.read_loads(reply.body) : Loads{};
}

}  // namespace warmline::workers::batching
