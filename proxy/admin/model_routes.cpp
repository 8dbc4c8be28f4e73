#include "proxy/admin/model_routes.hpp"

#include "config/percent.hpp"
#include "proxy/api/models.hpp"
#include "transcript/json/text.hpp"
#include "transcript/json/writer.hpp"
#include "workers/launch/engine_log.hpp"

namespace warmline::proxy {

std::string model_json(const Model& model, const Savings& savings) {
  const Residence residence = model.residence();
  json::Object out;
  out.text("name", model.name())
      .raw("aliases", json::array_of_texts(model.config().aliases))
      .text("state", name(residence.state));
  out.flag("launched", model.config().launch.has_value()).flag("ready", model.is_up());
  out.number("requests", model.requests.load());
  const Savings::Total saved = savings.of(model.name());
  out.real("saved_s", saved.seconds).number("saved_tokens", saved.tokens);
  if (!residence.facts.kind.empty()) out.text("kind", residence.facts.kind);
  if (residence.facts.context != 0) out.number("context", residence.facts.context);
  if (residence.facts.slots != 0) out.number("slots", residence.facts.slots);
  if (!residence.group.empty()) out.text("group", residence.group);
  if (!residence.devices.empty()) out.raw("devices", json::array_of_texts(residence.devices));
  if (residence.spilled_bytes != 0) out.number("spilled_bytes", residence.spilled_bytes);
  out.raw("presets", json::array_of_texts(model.config().presets, &config::Preset::name));
  if (residence.state == ModelState::downloading) out.real("progress", residence.progress);
  if (!residence.failure.empty()) out.text("cause", residence.failure);
  return out.str();
}

std::string models_json(const Fleet& fleet, const Savings& savings) {
  json::Array list;
  for (const SharedModel& model : fleet.models()) list.raw(model_json(*model, savings));
  return list.str();
}

SharedModel ModelRoutes::named(std::string_view encoded) const {
  const std::string name = config::percent_decoded(encoded);
  if (SharedModel model = fleet.model_named(name)) return model;
  throw no_such_model(name);
}

std::string ModelRoutes::logs(const Model& model, std::size_t lines, const std::optional<std::string>& after) const {
  const std::optional<config::Launch>& launch = model.config().launch;
  if (!launch) throw Error(409, "model_is_not_launched", "warmline does not launch this model, so it has no log of it");
  auto positions = after ? workers::parse_log_cursor(*after) : std::vector<workers::LogPosition>();
  if (!positions) throw bad_field("after", "must be the cursor of an earlier answer");
  positions->resize(launch->replicas);  // which a reload may have changed
  json::Array logs;
  for (std::size_t i = 0; i < launch->replicas; ++i) {
    const std::string worker = workers::replica_name(model.name(), i);
    const std::filesystem::path file = workers::log_file(workers::log_dir_of(config), worker);
    const workers::LogLines read = after ? workers::follow_log(file, positions->at(i)) : workers::read_log(file, lines);
    positions->at(i) = read.end;
    logs.add(json::Object().text("worker", worker).raw("lines", json::array_of_texts(read.lines)));
  }
  return json::Object().raw("logs", logs.str()).text("cursor", workers::log_cursor(*positions)).str();
}

}  // namespace warmline::proxy
