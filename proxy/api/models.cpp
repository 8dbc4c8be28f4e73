#include "proxy/api/models.hpp"

#include <algorithm>

#include "base/ascii.hpp"
#include "config/percent.hpp"
#include "transcript/json/writer.hpp"

namespace warmline::proxy {
namespace {

// It has the members of both OpenAI's and Anthropic's model objects.
json::Object model_entry(const Model& model) {
  const std::string& id = model.settings->listed_name();
  const Residence residence = model.residence();
  json::Object entry;
  entry.text("id", id).text("object", "model").number("created", 0).text("owned_by", "warmline");
  entry.text("type", "model").text("display_name", id).text("created_at", "1970-01-01T00:00:00Z");
  entry.text("lifecycle", "active").text("state", name(residence.state));
  entry.text("kind", residence.facts.kind.empty() ? "unknown" : residence.facts.kind)
      .raw("aliases", model.aliases_json());
  if (const std::size_t context = residence.facts.context; context != 0)
    entry.number("max_model_len", context).number("max_input_tokens", context - 1);
  return entry;
}

// /health is asked as it would be of one engine, so any model will do.
bool is_ready_as_asked(Fleet& fleet, const http::Head& head) {
  bool any = head.path() == "/health";
  for (const auto& [key, value] : config::query_of(head.target)) {
    const std::string text = value.value_or("");
    if (key == "any") any = text != "0" && lowercase(text) != "false";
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
  for (const SharedModel& model : fleet.models()) {
    if (tenant.may_use(model->config())) list.add(model_entry(*model));
  }
  return {.body = json::Object().text("object", "list").raw("data", list.str()).flag("has_more", false).str()};
}

http::Response show_model(const Fleet& fleet, const config::Tenant& tenant, std::string_view name) {
  const SharedModel model = fleet.find_model(name);
  if (!model || !tenant.may_use(model->config())) throw no_such_model(name);
  return {.body = model_entry(*model).str()};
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
