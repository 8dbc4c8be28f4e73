#pragma once

#include <string_view>
#include <vector>

#include "config/config.hpp"

// Which preset a request's model name stands for, and who may use it.
namespace warmline::proxy {

// The name under which `model` serves a request for `asked`. That is `asked` itself if the model answers to it, or else
// the `default_model` or the `fallback` that led to the model.
[[nodiscard]] std::string_view serving_name(const config::Config& config, const config::Model& model,
                                            std::string_view asked);

// Null if the name is the model's own, or an alias.
[[nodiscard]] const config::Preset* preset_named(const config::Model& model, std::string_view name);

// A tenant whose list names a model may use all its presets. One whose list names only presets may use only those.
[[nodiscard]] bool may_ask_for(const config::Tenant& tenant, const config::Model& model, std::string_view name);

// The model's name as it is listed, then its aliases and its presets: those that the tenant may ask for.
[[nodiscard]] std::vector<std::string_view> names_for(const config::Tenant& tenant, const config::Model& model);

}  // namespace warmline::proxy
