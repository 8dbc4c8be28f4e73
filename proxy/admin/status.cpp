#include "proxy/admin/status.hpp"

#include <algorithm>
#include <limits>

#include "proxy/admin/model_routes.hpp"
#include "proxy/admin/scrape.hpp"
#include "proxy/admin/traffic.hpp"
#include "transcript/json/writer.hpp"

namespace warmline::proxy {
namespace {

std::string_view state_of(const Worker& worker, bool drained) {
  const Membership membership = worker.status().membership;
  if (membership == Membership::removed) return "removed";
  if (membership == Membership::leaving) return "leaving";
  if (membership == Membership::draining) return drained ? "drained" : "draining";
  if (worker.is_up()) return "up";
  if (worker.status().is_asleep) return "asleep";
  return worker.status().is_checked ? "down" : "starting";
}

json::Object describe(const router::Slot& slot) {
  const router::Frontier& frontier = slot.frontier;
  json::Object out;
  out.escaped("state", slot_state(slot)).number("tokens", frontier.size());
  if (frontier.size() == 0) return out;
  if (!frontier.tenant.empty()) out.text("tenant", frontier.tenant);
  if (slot.phase == router::Phase::idle) out.real("last_used", frontier.used.count());
  return out;
}

json::Object describe(const router::Rank& rank, std::optional<std::size_t> cached_tokens) {
  json::Object out;
  out.number("requests", rank.requests);
  if (const std::optional<router::LoadReport>& load = rank.report())
    out.number("running", load->running).number("waiting", load->waiting).real("kv_used", load->kv_used);
  if (rank.resting.capacity() > 0) out.number("kv_tokens", rank.resting.capacity());
  if (cached_tokens) out.number("cached_tokens", *cached_tokens);
  return out;
}

}  // namespace

std::string StatusReport::worker_json(const Worker& member) const {
  const workers::Endpoint& endpoint = *member.endpoint;
  const router::WorkerState worker = member.state();
  json::Object out;
  out.text("name", endpoint.name).text("model", endpoint.model->config.name).text("url", endpoint.config.url.text());
  out.escaped("state", state_of(member, member.is_drained() && !member.is_used_by_replicas))
      .flag("launched", member.is_launched());
  out.number("requests", worker.load()).number("restarts", member.restarts.load());
  if (!member.is_member()) {
    out.number("conversations", member.handover.conversations + member.replicas_handover.conversations);
    out.number("handed_over", member.handover.handed_over + member.replicas_handover.handed_over);
  }
  if (!member.is_up() && member.status().is_checked && !member.status().is_asleep)
    out.text("cause", endpoint.launched.status().failure.value_or(endpoint.trouble()));
  if (const auto engine = member.engine()) {
    if (const std::string notes = engine->shortcomings(); !notes.empty()) out.text("shortcomings", notes.substr(1));
    const workers::Profile& profile = engine->profile();
    out.text("engine", profile.engine).flag("snapshots", static_cast<bool>(profile.identity));
    if (profile.context != 0) out.number("context", profile.context);
  }
  if (const double rate = member.prefill_seconds_per_token; rate > 0) out.real("prefill_tokens_per_s", 1 / rate);
  const config::Duties& duties = endpoint.config.duties;
  out.real("weight", duties.weight).number("max_concurrent", duties.max_concurrent);
  out.text("role", duties.role == config::Role::prefill ? "prefill" : "decode");
  if (worker.offload.may_exist()) out.flag("cache_lasts", worker.offload.lasts());
  if (worker.offload.shares_with(worker.offload)) out.text("cache_group", fmt::format("{:x}", worker.offload.group()));
  json::Array ranks;
  for (std::size_t rank = 0; !worker.pinned() && rank < worker.shape.ranks; ++rank)
    ranks.add(describe(worker.ranks[rank], endpoint.scheduler->cached_tokens({endpoint.index, rank})));
  out.raw("ranks", ranks.str());
  json::Array slots;
  for (const router::Slot& slot : worker.slots) slots.add(describe(slot));
  return out.raw("slots", slots.str()).str();
}

std::string StatusReport::server_json(const std::vector<SharedWorker>& members) const {
  const auto busy = std::ranges::find_if(members, [&](const SharedWorker& worker) {
    return worker->status().membership == Membership::draining &&
           (!worker->is_drained() || worker->is_used_by_replicas);
  });
  return worker_json(busy == members.end() ? *members.front() : **busy);
}

std::string StatusReport::workers_json() const {
  json::Array list;
  for (const SharedWorker& worker : fleet.workers()) list.raw(worker_json(*worker));
  return list.str();
}

std::string StatusReport::json() const {
  const Seconds now = unix_now();
  const config::Config& config = *settings;
  json::Object out;
  out.escaped("version", WARMLINE_VERSION).real("time", now.count()).real("uptime_s", uptime.seconds());
  out.escaped("state", activity.draining ? "draining" : fleet.ready() ? "ready" : "waiting");
  out.text("api_url", config::Url{config.listen, "", !config.tls.certificate.empty()}.text());
  out.number("open_requests", activity.open_turns.load());
  out.number("queued", fleet.queued()).number("held", fleet.held());
  const workers::SnapshotStore::Usage stored = snapshots.usage();
  json::Object saved;
  saved.number("count", stored.snapshots).number("bytes", stored.bytes).number("max_bytes", config.snapshots.max_size);
  saved.number("written_bytes", stored.written).number("spared_bytes", stored.spared);
  saved.number("writes_left_bytes", stored.writes_left);
  saved.text("dir", config.snapshots.dir.string()).number("min_tokens", config.snapshots.min_tokens);
  out.flag("keeps_excerpts", settings->excerpts.enabled).flag("has_tenants", !config.tenants.empty());
  out.flag("has_config_file", has_config_file);
  out.raw("snapshots", saved.flag("enabled", config.snapshots.enabled).str());
  json::Object index;
  index.number("bytes", database.size_bytes()).number("max_bytes", config.index.max_size);
  index.number("response_bytes", responses.bytes());
  out.raw("index", index.number("errors", database.errors()).str());
  out.raw("models", models_json(fleet, requests.savings)).raw("workers", workers_json());
  return out.raw("traffic", traffic_json(requests.recent(std::numeric_limits<std::size_t>::max()), now)).str();
}

}  // namespace warmline::proxy
