#include "proxy/api/models.hpp"

#include <algorithm>

#include "base/ascii.hpp"
#include "config/percent.hpp"
#include "proxy/request/presets.hpp"
#include "transcript/json/document.hpp"
#include "transcript/json/writer.hpp"

namespace warmline::proxy {
namespace {

// A JSON object from the profile of the first engine that has one.
json::Document told_by_engine(const Model& model, std::string workers::Profile::* member) {
  const Model::Workers members = model.workers();
  for (const SharedWorker& worker : *members) {
    const std::shared_ptr<const workers::Engine> engine = worker->engine();
    if (engine && !(engine->profile().*member).empty()) return json::Document(engine->profile().*member);
  }
  return json::Document("{}");
}

// It has the members of OpenAI's, Anthropic's and the engine's own model objects. All names of a model share a `root`.
json::Object model_entry(const Model& model, std::string_view id) {
  const std::string& root = model.settings->listed_name();
  const Residence residence = model.residence();
  json::Object entry;
  entry.text("id", id).text("object", "model").number("created", 0).text("owned_by", "warmline");
  entry.text("type", "model").text("display_name", id).text("created_at", "1970-01-01T00:00:00Z");
  entry.text("lifecycle", "active").text("state", name(residence.state));
  entry.text("kind", residence.facts.kind.empty() ? "unknown" : residence.facts.kind);
  entry.text("root", root).raw("aliases", id == root ? json::array_of_texts(model.config().aliases) : "[]");
  if (const std::size_t context = residence.facts.context; context != 0) {
    json::Object meta(told_by_engine(model, &workers::Profile::meta).root(), {});
    entry.number("max_model_len", context).number("max_input_tokens", context - 1);
    entry.raw("meta", meta.number("n_ctx", context).str());
  }
  return entry;
}

// /health is asked as it would be of one engine, so any model will do.
bool is_ready_as_asked(Fleet& fleet, const http::Head& head) {
  bool any = head.path() == "/health";
  for (const auto& [key, value] : config::query_of(head.target)) {
    const std::string text = value.value_or("");
    const bool is_on = text != "0" && lowercase(text) != "false";
    if (key == "started" && is_on) return fleet.has_started();
    if (key == "any") any = is_on;
    if (key != "model") continue;
    const SharedModel model = fleet.model_named(text);
    if (!model) throw no_such_model(text);
    return model->is_up();
  }
  return any ? std::ranges::any_of(fleet.models(), &Model::is_up) : fleet.ready();
}

}  // namespace

Error no_such_model(std::string_view name) {
  constexpr std::size_t max_shown = 80;
  return {404, "model_not_found", fmt::format("there is no model '{}'", name.substr(0, max_shown)), "model"};
}

http::Response list_models(const Fleet& fleet, const config::Tenant& tenant) {
  json::Array list;
  json::Array other_names;  // they come last, since some clients read only the start of the list
  for (const SharedModel& model : fleet.models()) {
    const std::string& root = model->settings->listed_name();
    for (const std::string_view name : names_for(tenant, model->config())) {
      // A name without its usual tag is no further choice.
      if (root != fmt::format("{}:latest", name)) (name == root ? list : other_names).add(model_entry(*model, name));
    }
  }
  if (!other_names.empty()) list.raw(other_names.elements());
  return {.body = json::Object().text("object", "list").raw("data", list.str()).flag("has_more", false).str()};
}

http::Response show_model(const Fleet& fleet, const config::Tenant& tenant, std::string_view name) {
  const SharedModel model = fleet.find_model(name);
  if (!model) throw no_such_model(name);
  const std::vector<std::string_view> names = names_for(tenant, model->config());
  const bool is_listed = std::ranges::count(names, name) > 0;
  if (!is_listed && !may_ask_for(tenant, model->config(), model->name())) throw no_such_model(name);
  return {.body = model_entry(*model, is_listed ? name : model->settings->listed_name()).str()};
}

http::Response show_props(const Fleet& fleet, const config::Tenant& tenant, const http::Head& head) {
  std::string name;
  for (const auto& [key, value] : config::query_of(head.target)) {
    if (key == "model") name = value.value_or("");
  }
  const SharedModel model = fleet.find_model(name);
  if (!model && name.empty()) throw bad_field("model", "is required, as in /props?model=NAME");
  if (!model || !tenant.may_use(model->config())) throw no_such_model(name);
  const workers::ModelFacts facts = model->residence().facts;
  const json::Document told = told_by_engine(*model, &workers::Profile::props);
  json::Object settings;
  settings.copy("params", told["params"]);
  if (facts.context != 0) settings.number("n_ctx", facts.context);
  json::Object props(told.root(), {"params"});
  if (!told["modalities"]) props.raw("modalities", json::Object().flag("vision", facts.kind == "vision").str());
  props.raw("default_generation_settings", settings.str()).text("model_alias", model->settings->listed_name());
  return {.body = props.str()};
}

std::optional<http::Response> answer_probe(Fleet& fleet, const Activity& activity, const http::Head& head) {
  const std::string_view path = head.path();
  if ((head.method != "GET" && head.method != "HEAD") || (path != "/healthz" && path != "/readyz" && path != "/health"))
    return std::nullopt;
  const bool well = path == "/healthz" || (!activity.draining && is_ready_as_asked(fleet, head));
  const char* state = activity.draining ? "draining" : "waiting for workers";
  return http::Response{.status = well ? 200 : 503, .body = json::Object().text("status", well ? "ok" : state).str()};
}

}  // namespace warmline::proxy
