#include "proxy/admin/scrape.hpp"

#include "proxy/hosts/remote_tier.hpp"
#include "proxy/request/route.hpp"
#include "telemetry/metric_names.hpp"
#include "transcript/paging/pager.hpp"

namespace warmline::proxy {
namespace {

void add_worker_gauges(Metrics& gauges, const Worker& member, const router::WorkerState& worker) {
  const std::string_view model = member.endpoint->model->config.name;
  const std::shared_ptr<const workers::Engine> engine = member.engine();
  gauges.add(metric::worker_up, {model, member.name()}, worker.up || member.status().is_asleep ? 1 : 0);
  gauges.add(metric::worker_load, {model, member.name()}, static_cast<double>(worker.load()));
  gauges.add(metric::worker_restarts, {model, member.name()}, static_cast<double>(member.restarts));
  gauges.add(metric::worker_ejections, {model, member.name()}, static_cast<double>(member.ejections));
  gauges.add(metric::worker_attempts, {model, member.name()}, static_cast<double>(member.attempts));
  gauges.add(metric::worker_errors, {model, member.name()}, static_cast<double>(member.errors));
  const config::Duties& duties = member.endpoint->config.duties;
  gauges.add(metric::worker_weight, {model, member.name()},
             member.takes_turns() && duties.role == config::Role::decode ? duties.weight : 0);
  for (std::size_t kind = 0; duties.kv_events.enabled && kind < workers::kv_event_names.size(); ++kind) {
    gauges.add(metric::kv_events, {model, member.name(), workers::kv_event_names[kind]},
               static_cast<double>(member.endpoint->kv_events[kind]));
  }
  gauges.add(metric::worker_contested, {model, member.name()}, engine && engine->is_contested() ? 1 : 0);
  for (std::size_t rank = 0; rank < worker.shape.ranks; ++rank) {
    const std::optional<router::LoadReport>& load = worker.ranks[rank].report();
    if (!load) continue;
    const std::string number = std::to_string(rank);
    gauges.add(metric::engine_running, {model, member.name(), number}, static_cast<double>(load->running));
    gauges.add(metric::engine_waiting, {model, member.name(), number}, static_cast<double>(load->waiting));
    gauges.add(metric::engine_kv_used, {model, member.name(), number}, load->kv_used);
  }
  if (!worker.pinned()) return;
  for (const char* state : {"empty", "warm", "serving", "tending"})
    gauges.add(metric::slots, {model, member.name(), state}, 0);
  for (const router::Slot& slot : worker.slots) gauges.add(metric::slots, {model, member.name(), slot_state(slot)});
}

// So that the boards and the alerts see the very first event of each kind.
void add_zeros(Metrics& metrics, const std::vector<SharedModel>& models, const std::vector<config::Tenant>& tenants) {
  LabelValues known{{"source", {router::source_names.begin(), router::source_names.end()}},
                    {"reason", {router::reason_names.begin(), router::reason_names.end()}},
                    {"outcome", {paging::outcome_names.begin() + 1, paging::outcome_names.end()}}};  // not "none"
  for (const Route& route : routes) known["route"].push_back(route.name);
  // A series for each pair would grow as tenants times models. So a tenant with a choice gets its series by use.
  std::map<const Model*, std::vector<std::string_view>> sole_users;
  for (const config::Tenant& tenant : tenants) {
    const auto is_usable = [&](const SharedModel& model) { return tenant.may_use(model->config()); };
    if (std::ranges::count_if(models, is_usable) == 1)
      sole_users[std::ranges::find_if(models, is_usable)->get()].emplace_back(tenant.name);
  }
  for (const SharedModel& model : models) {
    known["model"] = {model->name()};
    known["tenant"] = sole_users[model.get()];
    for (const Metric& each : metric::counted) metrics.declare(each, known);
    if (!model->settings->tuning->paging.enabled) continue;
    for (const Metric& each : {metric::paging_turns, metric::paging_tokens, metric::broken_views})
      metrics.declare(each, known);
  }
}

}  // namespace

std::string_view slot_state(const router::Slot& slot) {
  if (slot.phase == router::Phase::idle) return slot.frontier.size() == 0 ? "empty" : "warm";
  return slot.phase == router::Phase::serving ? "serving" : "tending";
}

std::string Scraper::exposition() const {
  const std::vector<SharedModel> models = fleet.models();
  add_zeros(metrics, models, settings->tenants);
  Metrics gauges;
  for (const SharedModel& model : models) {
    const std::string_view current = name(model->residence().state);
    for (const std::string_view state : model_state_names)
      gauges.add(metric::model_state, {model->name(), state}, state == current ? 1 : 0);
    gauges.add(metric::lifetime_saved, {model->name()}, requests.savings.of(model->name()).seconds);
  }
  for (const SharedModel& model : fleet.all_models()) {  // requests may still wait for a model that was removed
    gauges.add(metric::queue_depth, {model->name()}, static_cast<double>(model->scheduler->queued()));
    gauges.add(metric::held, {model->name()}, static_cast<double>(model->scheduler->held()));
  }
  const workers::SnapshotStore::Usage stored = snapshots.usage();
  gauges.add(metric::snapshots, {}, static_cast<double>(stored.snapshots));
  gauges.add(metric::snapshot_bytes, {}, static_cast<double>(stored.bytes));
  gauges.add(metric::snapshot_budget, {}, static_cast<double>(settings->snapshots.max_size));
  gauges.add(metric::snapshot_writes_left, {}, static_cast<double>(stored.writes_left));
  const workers::Staging* staging = snapshots.staging();
  for (const auto& [label, place] : {std::pair("memory", workers::Place::memory), {"disk", workers::Place::disk}})
    gauges.add(metric::snapshot_staged, {label},
               staging != nullptr ? static_cast<double>(staging->bytes_in(place)) : 0);
  if (remote != nullptr) gauges.add(metric::remote_backlog, {}, static_cast<double>(remote->uploader.backlog()));
  gauges.add(metric::response_bytes, {}, static_cast<double>(responses.bytes()));
  for (const SharedWorker& worker : fleet.workers()) add_worker_gauges(gauges, *worker, worker->state());
  gauges.add(metric::index_bytes, {}, static_cast<double>(database.size_bytes()));
  gauges.add(metric::index_errors, {}, static_cast<double>(database.errors()));
  if (cluster.placements) {
    gauges.add(metric::valkey_up, {}, cluster.placements->responsive() && cluster.responses->responsive() ? 1 : 0);
    gauges.add(metric::valkey_errors, {},
               static_cast<double>(cluster.placements->errors() + cluster.responses->errors()));
  }
  return metrics.exposition() + gauges.exposition();
}

}  // namespace warmline::proxy
