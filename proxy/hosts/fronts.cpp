#include "proxy/hosts/fronts.hpp"

#include <algorithm>

#include "base/ascii.hpp"
#include "proxy/access/credentials.hpp"
#include "workers/host/protocol.hpp"

namespace warmline::proxy {
namespace {

constexpr std::size_t max_name_bytes = 256;

// Where no tenants are listed, every client may do everything.
bool speaks_for_others(const config::Config& config, std::string_view tenant) {
  const auto found = std::ranges::find(config.tenants, tenant, &config::Tenant::name);
  return config.tenants.empty() || (found != config.tenants.end() && found->front);
}

bool is_name(std::string_view text) { return text.size() <= max_name_bytes && is_word(text, "_.-"); }

workers::host::ModelStatus status_of(const Model& model, const workers::ModelNames& names) {
  const workers::ModelFacts facts = model.residence().facts;
  workers::host::ModelStatus status{.id = model.name(),
                                    .aliases = model.config().aliases,
                                    .names = names,
                                    .load = model.scheduler->queued(),
                                    .context = facts.context,
                                    .kind = facts.kind};
  for (const config::Preset& preset : model.config().presets) status.aliases.push_back(preset.name);
  model.scheduler->visit_workers([&](const router::WorkerState& worker) {
    const std::size_t limit = worker.settings.max_concurrent;
    const std::size_t slots = worker.shape.slots;
    status.load += worker.load();
    status.capacity +=
        slots == 0 ? (limit == 0 ? router::assumed_capacity : limit) : std::min(limit == 0 ? slots : limit, slots);
  });
  if (const std::optional<config::Launch>& launch = model.config().launch; status.capacity == 0 && model.is_up())
    status.capacity = launch && launch->command.empty() ? launch->replicas * std::max<std::size_t>(facts.slots, 1)
                                                        : router::assumed_capacity;
  return status;
}

}  // namespace

bool may_move_conversations(const config::Config& config, std::string_view tenant, const http::Head& head) {
  if (!config.handover.enabled) return false;
  if (!config.tenants.empty()) return speaks_for_others(config, tenant);
  const std::vector<config::Admin> admins = config::admins_of(config);
  return admins.empty() ? config.listen.is_loopback() : admin_of(head, admins).has_value();
}

void adopt_from_front(const config::Config& config, const http::Head& head, bool takes_id, workers::Caller& caller) {
  const std::optional<workers::host::FrontHeaders> front = workers::host::FrontHeaders::read(head);
  if (!front) return;
  const bool trusted = speaks_for_others(config, caller.tenant);
  if (!front->tenant.empty() && !trusted)
    throw Error(403, "not_a_front", "this key may not name a tenant: its own lacks `front: true`");
  if (!is_name(front->request_id) || (!front->tenant.empty() && !is_name(front->tenant)))
    throw Error(400, "invalid_request",
                "X-Warmline-Front and X-Warmline-Tenant take letters, digits, '_', '.' and '-'");
  caller.is_front = true;
  caller.continues_reply = front->continues_reply;
  if (!trusted) return;
  caller.front_keys = front->keys;
  caller.priority = front->priority.value_or(caller.priority);
  if (takes_id) caller.id = front->request_id;
  if (!front->tenant.empty()) std::tie(caller.tenant, caller.cache_group) = std::tie(front->tenant, front->cache_group);
}

std::string StatusForFronts::json(const config::Tenant& asker, const http::Head& head) const {
  workers::host::HostStatus status{.host = cluster.id,
                                   .process = cluster.process,
                                   .version = WARMLINE_VERSION,
                                   .is_draining = activity.draining,
                                   .takes_tenants = speaks_for_others(*settings, asker.name),
                                   .hands_over = may_move_conversations(*settings, asker.name, head)};
  for (const SharedModel& model : fleet.models()) {
    if (asker.may_use(model->config())) status.models.push_back(status_of(*model, fleet.other_names(*model)));
  }
  return status.encode();
}

}  // namespace warmline::proxy
