#include <algorithm>
#include <array>
#include <map>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "transcript/json/text.hpp"
#include "workers/driver.hpp"
#include "workers/llama_engine.hpp"

namespace warmline::workers {
namespace {

constexpr std::string_view models_route = "/v1/models";
constexpr std::array<std::string_view, 3> context_fields{"max_model_len", "context_length", "context_window"};

json::Value follow(json::Value value, std::string_view path) {
  while (!path.empty()) {
    const std::size_t end = std::min(path.find('.'), path.size());
    value = (value.is_array() ? value.first() : value)[path.substr(0, end)];
    path.remove_prefix(std::min(end + 1, path.size()));
  }
  return value;
}

// What a worker's GET routes answer at one moment. Each is asked at most once.
class Pages {
 public:
  Pages(const HttpClient& http, const CallOptions& options) : http_(http), options_(options) {}

  int status(std::string_view route) { return page(route).status; }
  // Missing unless the route answers 200.
  json::Value read(Reading reading) {
    if (reading.route.empty() || status(reading.route) != 200) return {};
    return follow(page(reading.route).body.root(), reading.path);
  }
  void require(std::string_view route) { body_of({status(route)}, route); }

 private:
  struct Page {
    explicit Page(HttpReply reply) : status(reply.status), body(std::move(reply.body)) {}
    int status;
    JsonReply body;
  };

  const Page& page(std::string_view route) {
    const auto found = pages_.find(route);
    return found != pages_.end() ? found->second : pages_.try_emplace(route, http_.get(route, options_)).first->second;
  }

  const HttpClient& http_;
  const CallOptions& options_;
  std::map<std::string_view, Page> pages_;
};

// The entry of `listed` that turns go to, if it can be told.
json::Value served_model(json::Value listed, const EngineTraits& traits, const ProbeInputs& inputs) {
  for (const json::Value entry : listed) {
    const std::string id = entry["id"].text();
    if (id == inputs.model || id == inputs.model + std::string(traits.default_tag)) return entry;
  }
  const bool plain = listed.size() == 1 || traits.naming != Naming::sole;
  return plain && (!inputs.model_is_fixed || traits.naming == Naming::any) ? listed.first() : json::Value();
}

std::string not_listed(json::Value listed, const ProbeInputs& inputs) {
  constexpr std::size_t most_shown = 5;
  constexpr std::size_t longest_name = 100;
  std::vector<std::string> names;
  for (const json::Value entry : listed) {
    if (names.size() < most_shown) names.push_back(json::quote(entry["id"].text().substr(0, longest_name)));
  }
  return fmt::format(" It does not list {} among its models ({}{}): set the worker's `model`.",
                     json::quote(inputs.model), fmt::join(names, ", "), listed.size() > most_shown ? ", ..." : "");
}

// An OpenAI-compatible server, as its row of the table describes it. It manages its own cache.
class OpenAiDriver final : public Driver {
 public:
  OpenAiDriver(HttpClient http, const EngineTraits& traits) : http_(std::move(http)), traits_(traits) {}

  [[nodiscard]] std::string check(const CallOptions& options) const override {
    Pages pages(http_, options);
    const Reading& health = traits_.health;
    // An older release may lack the route, and a gateway may hide it.
    if (health.route.empty() || pages.status(health.route) == 404) {
      require_models(pages);
      return {};
    }
    pages.require(health.route);
    if (pages.read(health).raw() == "false")
      throw EngineError(fmt::format("{} says that {} is false", health.route, health.path));
    return {};
  }

  [[nodiscard]] Profile probe(const ProbeInputs& inputs) const override {
    Pages pages(http_, inputs.options);
    require_models(pages);  // health routes take no key, so a wrong one shows only here
    Profile profile{.engine = std::string(traits_.name), .build = pages.read(traits_.build).text()};
    profile.traits = traits_;
    profile.pages = pages.read(traits_.pages).is_true();

    const json::Value listed = pages.read({models_route, "data"});
    const json::Value served = served_model(listed, traits_, inputs);
    profile.model = traits_.naming == Naming::any || !served["id"].is_string() ? inputs.model : served["id"].text();
    if (!served && !listed.empty()) profile.notes = not_listed(listed, inputs);
    for (const std::string_view field : context_fields) {
      // One that pages takes prompts beyond its context.
      if (profile.context == 0 && !profile.pages) profile.context = served[field].count().value_or(0);
    }
    return profile;
  }

 private:
  // Detection needs the list. A server that the config calls openai may do without one.
  static void require_models(Pages& pages) {
    if (pages.status(models_route) != 404) pages.require(models_route);
  }

  HttpClient http_;
  const EngineTraits& traits_;
};

}  // namespace

std::unique_ptr<Driver> openai_driver(HttpClient http, const EngineTraits& traits) {
  return std::make_unique<OpenAiDriver>(std::move(http), traits);
}

std::string_view detect_engine(const HttpClient& http, const CallOptions& options) {
  Pages pages(http, options);
  if (pages.read({"/props", "total_slots"}) && pages.read({"/props", "default_generation_settings"})) return "llama";
  // A llama-server that is loading, or that wants another key, must not be taken for something else.
  if (pages.status("/props") == 503) pages.require("/props");
  pages.require(models_route);
  const std::string_view owner = pages.read({models_route, "data.owned_by"}).escaped();
  if (owner == "warmline" && pages.read({host_route, "host"})) return "warmline";
  if (owner == "llamacpp" && pages.status("/props") == 401) pages.require("/props");

  for (const EngineTraits& traits : engine_table()) {
    if (traits.owner.empty() ? static_cast<bool>(pages.read(traits.mark)) : traits.owner == owner) return traits.name;
  }
  return engine_table().back().name;
}

}  // namespace warmline::workers
