#include "proxy/request/presets.hpp"

#include <algorithm>

namespace warmline::proxy {

std::string_view serving_name(const config::Config& config, const config::Model& model, std::string_view asked) {
  if (model.answers_to(asked)) return asked;
  const auto named = [&](std::string_view name) {
    return std::ranges::find_if(config.models, [&](const config::Model& each) { return each.answers_to(name); });
  };
  std::string_view name = named(asked) != config.models.end() ? asked : config.default_model;
  // Fallbacks may form a ring.
  for (std::size_t step = 0; step <= config.models.size(); ++step) {
    if (model.answers_to(name)) return name;
    const auto found = named(name);
    if (found == config.models.end()) break;
    name = found->fallback;
  }
  return model.name;
}

const config::Preset* preset_named(const config::Model& model, std::string_view name) {
  const auto found = std::ranges::find(model.presets, name, &config::Preset::name);
  return found == model.presets.end() ? nullptr : &*found;
}

bool may_ask_for(const config::Tenant& tenant, const config::Model& model, std::string_view name) {
  return tenant.models.empty() || std::ranges::any_of(tenant.models, [&](const std::string& listed) {
           return model.answers_to(listed) && (listed == name || preset_named(model, listed) == nullptr);
         });
}

std::vector<std::string_view> names_for(const config::Tenant& tenant, const config::Model& model) {
  std::vector<std::string_view> names{model.listed_as.empty() ? model.name : model.listed_as};
  for (const std::string& alias : model.aliases) {
    if (alias != model.listed_as) names.push_back(alias);
  }
  for (const config::Preset& preset : model.presets) names.push_back(preset.name);
  std::erase_if(names, [&](std::string_view name) { return !may_ask_for(tenant, model, name); });
  return names;
}

}  // namespace warmline::proxy
