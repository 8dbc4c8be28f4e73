#include "config/reload.hpp"

#include <algorithm>

#include "config/load.hpp"
#include "config/schema.hpp"
#include "config/secrets.hpp"

namespace warmline::config {

Reload plan_reload(const Config& running, const Config& wanted) {
  // A file that is cut short or half written looks the same as one that means to do without tenants.
  if (wanted.tenants.empty() && !running.tenants.empty())
    throw ConfigError(
        "tenants: none is left, which would open the API to everyone; if you mean that, restart warmline");
  Reload plan{.next = running};
  if (!admins_of(wanted).empty()) {  // only a restart opens the admin API
    plan.next.admin_token = wanted.admin_token;
    plan.next.admins = wanted.admins;
  }
  plan.next.allowed_hosts = wanted.allowed_hosts;
  plan.next.limits = wanted.limits;
  plan.next.timeouts = wanted.timeouts;
  plan.next.cors = wanted.cors;
  plan.next.handover = wanted.handover;
  plan.next.excerpts = wanted.excerpts;
  plan.next.tenants = wanted.tenants;
  plan.next.engine = wanted.engine;
  plan.next.loading = wanted.loading;
  plan.next.default_model = wanted.default_model;
  plan.next.models = wanted.models;

  Config aligned = running;  // with the wanted models in their order, so that a moved one is no change
  aligned.models = wanted.models;
  for (Model& model : aligned.models) {
    const auto found = std::ranges::find(running.models, model.name, &Model::name);
    if (found != running.models.end()) {
      model = *found;
    } else {
      plan.applied.push_back("adding the model " + model.name);
    }
  }
  for (const Model& model : running.models) {
    if (std::ranges::count(wanted.models, model.name, &Model::name) == 0)
      plan.applied.push_back("removing the model " + model.name);
  }
  for (std::string& key : changed_keys(aligned, plan.next)) plan.applied.push_back(std::move(key));
  plan.need_restart = changed_keys(plan.next, wanted);
  return plan;
}

}  // namespace warmline::config
