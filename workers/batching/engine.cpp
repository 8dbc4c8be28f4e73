#include "workers/batching/engine.hpp"

#include <algorithm>
#include <array>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "telemetry/log.hpp"
#include "transcript/json/text.hpp"
#include "workers/batching/engine_table.hpp"

namespace warmline::workers::batching {
namespace {

constexpr std::array<std::string_view, 3> context_fields{"max_model_len", "context_length", "context_window"};

// Detection needs the list. A server that the config calls openai may do without one.
void require_models(RouteReader& routes) {
  if (routes.status(models_route) != 404) routes.require(models_route);
}

void require_health(RouteReader& routes, const Reading& health) {
  // An older release may lack the route, and a gateway may hide it.
  if (health.route.empty() || routes.status(health.route) == 404) return require_models(routes);
  routes.require(health.route);
  if (routes.read(health).raw() == "false")
    throw declined(fmt::format("{} says that {} is false", health.route, health.path));
}

// The entry of `listed` that turns go to, if it can be told.
json::Value served_model(json::Value listed, const EngineTraits& traits, const Endpoint& endpoint) {
  for (const json::Value entry : listed) {
    const std::string id = entry["id"].text();
    if (id == endpoint.model_name() || id == endpoint.model_name() + std::string(traits.default_tag)) return entry;
  }
  const bool plain = listed.size() == 1 || traits.naming != Naming::sole;
  return plain && (endpoint.config.model.empty() || traits.naming == Naming::any) ? listed.first() : json::Value();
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

class BatchingEngine final : public Engine {
 public:
  BatchingEngine(const Services& shared, std::shared_ptr<Endpoint> worker, Profile probed, const EngineTraits& row,
                 std::string notes)
      : Engine(shared, std::move(worker), std::move(probed)),
        traits(row),
        http_(endpoint->http(shared.settings->timeouts)),
        notes_(std::move(notes)) {}

  [[nodiscard]] std::string shortcomings() const override {
    std::string notes = notes_;
    if (!traits.caveat.empty()) notes.append(" ").append(traits.caveat);
    if (services.settings->tenants.size() > 1 && !traits.takes_salt)
      notes += " Tenants share its cache, so timing can reveal a common prefix.";
    return notes;
  }

  [[nodiscard]] Status check() override {
    RouteReader routes(http_, services.for_check());
    require_health(routes, traits.health);
    return Status::serving;
  }

  [[nodiscard]] std::unique_ptr<Session> open(router::SharedLease lease, Prompt prompt) const override;

  // Names the flag that makes it report cached tokens, once.
  void ask_for_counts() const {
    if (traits.counting_flag.empty() || asked_for_counts_.exchange(true)) return;
    log::warn("worker {} reported no cached tokens for a continued conversation: was it started with {}?",
              endpoint->name, traits.counting_flag);
  }

  const EngineTraits& traits;

 private:
  HttpClient http_;
  std::string notes_;
  mutable std::atomic<bool> asked_for_counts_ = false;
};

class BatchingSession final : public Session {
 public:
  BatchingSession(const BatchingEngine& engine, router::SharedLease granted, Prompt described)
      : Session(std::move(granted), std::move(described), engine.endpoint->id), engine_(engine) {}

  [[nodiscard]] WorkerRequest write_request(bool without_output_limit) override {
    const Services& services = engine_.services;
    BodyEdits edits = common_edits(engine_.profile().model, client_streams, without_output_limit);
    std::vector<std::string_view> messages;
    if (const std::optional<router::History>& history = prompt.conversation->history) {
      edits.messages = messages = history->runs();
      edits.tools = history->tools();
    }
    if (engine_.traits.takes_salt && !services.settings->tenants.empty()) {
      const Key salt = Digest(services.replicas.salter).add("cache_salt").add(asked().caller.tenant).key();
      edits.set("cache_salt", json::quote(salt.hex()));
    }
    if (asked().caller.is_front) edits.remove(thinking_budget_field);
    const json::Value limit = asked().body["max_completion_tokens"];
    if (limit && engine_.traits.only_max_tokens && !without_output_limit)
      edits.set("max_tokens", std::string(limit.raw()));
    return {worker_body(asked().body, edits), client_streams};
  }

  Outcome finish(const Reply& reply, std::optional<Key> key) override {
    if (!reply.usage.cached && forecast.source == router::Source::live) engine_.ask_for_counts();
    return Session::finish(reply, key);
  }

 private:
  const BatchingEngine& engine_;
};

std::unique_ptr<Session> BatchingEngine::open(router::SharedLease lease, Prompt prompt) const {
  return std::make_unique<BatchingSession>(*this, std::move(lease), std::move(prompt));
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

std::shared_ptr<Engine> probe(const Services& services, std::shared_ptr<Endpoint> endpoint, std::string_view name) {
  const EngineTraits& traits = *std::ranges::find(engine_table(), name, &EngineTraits::name);
  const HttpClient http = endpoint->http(services.settings->timeouts);
  RouteReader health(http, services.for_check());
  require_health(health, traits.health);
  RouteReader routes(http, services.for_probe());
  require_models(routes);  // health routes take no key, so a wrong one shows only here

  const json::Value listed = routes.read({models_route, "data"});
  const json::Value served = served_model(listed, traits, *endpoint);
  const bool has_own_name = traits.naming != Naming::any && served["id"].is_string();
  Profile profile{.engine = std::string(name),
                  .model = has_own_name ? served["id"].text() : endpoint->model_name(),
                  .pages = routes.read(traits.pages).is_true()};
  for (const std::string_view field : context_fields) {
    // One that pages takes prompts beyond its context.
    if (profile.context == 0 && !profile.pages) profile.context = served[field].count().value_or(0);
  }
  profile.summary = fmt::format("with a cache of its own, serving {}{}", json::quote(profile.model),
                                profile.context == 0 ? "" : fmt::format(" up to {} tokens", profile.context));
  std::string notes = !served && !listed.empty() ? not_listed(listed, profile.model) : "";
  return std::make_shared<BatchingEngine>(services, std::move(endpoint), std::move(profile), traits, std::move(notes));
}

}  // namespace

const EngineKind engine_kind{names, detect, probe};

}  // namespace warmline::workers::batching
