#include "proxy/cluster/fronts.hpp"

#include <algorithm>

#include "base/ascii.hpp"
#include "proxy/access/secret.hpp"
#include "transcript/json/text.hpp"
#include "transcript/json/writer.hpp"
#include "workers/host_protocol.hpp"

namespace warmline::proxy {
namespace {

constexpr std::size_t max_name_bytes = 256;

// Where no tenants are listed, every client may do everything.
bool speaks_for_others(const config::Config& config, std::string_view tenant) {
  const auto found = std::ranges::find(config.tenants, tenant, &config::Tenant::name);
  return config.tenants.empty() || (found != config.tenants.end() && found->front);
}

bool is_name(std::string_view text) { return text.size() <= max_name_bytes && is_word(text, "_.-"); }

}  // namespace

bool may_move_conversations(const config::Config& config, std::string_view tenant, const http::Head& head) {
  if (!config.handover.enabled) return false;
  if (!config.tenants.empty()) return speaks_for_others(config, tenant);
  if (!config.admin_token.empty()) return Secret(bearer_token(head)) == Secret(config.admin_token);
  return config.listen.is_loopback();
}

void adopt_from_front(const config::Config& config, const http::Head& head, bool takes_id, workers::Caller& caller) {
  const std::string_view id = head.field(workers::host::front_header);
  if (id.empty()) return;
  const std::string_view tenant = head.field(workers::host::tenant_header);
  const bool trusted = speaks_for_others(config, caller.tenant);
  if (!tenant.empty() && !trusted)
    throw Error(403, "not_a_front", "this key may not name a tenant: its own lacks `front: true`");
  if (!is_name(id) || (!tenant.empty() && !is_name(tenant)))
    throw Error(400, "invalid_request",
                "X-Warmline-Front and X-Warmline-Tenant take letters, digits, '_', '.' and '-'");
  caller.is_front = true;
  caller.continues_reply = !head.field(workers::host::continue_header).empty();
  if (trusted) caller.front_keys = workers::FrontKeys::from_hex(head.field(workers::host::keys_header));
  if (const std::string_view priority = head.field(workers::host::priority_header); trusted && !priority.empty())
    caller.priority = priority == "high" ? config::Priority::high : config::Priority::low;
  if (trusted && takes_id) caller.id = id;
  if (!tenant.empty()) caller.tenant = tenant;
  if (!tenant.empty()) caller.cache_group = head.field(workers::host::cache_group_header);
}

void tell_front(const TurnReport& report, std::optional<std::size_t> prompt_tokens, http::Fields& fields) {
  if (prompt_tokens) fields.add("X-Warmline-Prompt-Tokens", std::to_string(*prompt_tokens));
  if (report.reported) fields.add("X-Warmline-Saved", std::to_string(report.saved));
  if (!report.error.empty()) fields.add("X-Warmline-Error", report.error);
}

std::string HostStatus::json(const config::Tenant& asker, const http::Head& head) const {
  const std::string& tenant = asker.name;
  json::Array models;
  for (const SharedModel& model : fleet.models()) {
    if (!asker.may_use(model->config())) continue;
    router::WorkerLoad all{.requests = scheduler.queued()};
    for (const router::WorkerLoad& worker : scheduler.loads(model->index)) {
      const std::size_t limit = worker.settings.max_concurrent;
      const std::size_t places = worker.slots == 0 ? router::assumed_capacity : worker.slots;
      all.requests += worker.requests;
      all.slots += limit == 0 ? places : std::min(limit, worker.slots == 0 ? limit : places);
    }
    const Residence residence = model->residence();
    if (const std::optional<config::Launch>& launch = model->config().launch; all.slots == 0 && model->is_up())
      all.slots = launch && launch->command.empty() ? launch->replicas * launch->slots : router::assumed_capacity;
    json::Object entry;
    entry.text("id", model->name()).number("load", all.requests).number("capacity", all.slots);
    entry.number("context", residence.facts.context).text("kind", residence.facts.kind);
    const workers::ModelNames& names = fleet.other_names(*model);
    json::Array listed;
    for (const std::string& name : names.listed) listed.raw(json::quote(name));
    entry.text("other_names", workers::other_names_words.at(static_cast<std::size_t>(names.others)))
        .raw("names", listed.str());
    models.add(entry.raw("aliases", model->aliases_json()));
  }
  json::Object status;
  status.text("host", cluster.id).text("process", cluster.process).text("version", WARMLINE_VERSION);
  status.flag("draining", activity.draining).flag("takes_tenants", speaks_for_others(*settings, tenant));
  status.flag("hands_over", may_move_conversations(*settings, tenant, head));
  return status.raw("models", models.str()).str();
}

}  // namespace warmline::proxy
