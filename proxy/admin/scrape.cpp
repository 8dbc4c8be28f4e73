#include "proxy/admin/scrape.hpp"

#include <span>

#include "proxy/turn/route.hpp"
#include "telemetry/metric_names.hpp"
#include "transcript/paging/pager.hpp"

namespace warmline::proxy {
namespace {

void add_worker_gauges(Metrics& gauges, const Worker& member, const router::Worker& worker) {
  const std::string_view model = member.endpoint->model->config.name;
  const std::shared_ptr<const workers::Engine> engine = member.engine();
  gauges.add(metric::worker_up, {model, member.name()}, worker.up || member.is_asleep ? 1 : 0);
  gauges.add(metric::worker_load, {model, member.name()}, static_cast<double>(worker.load()));
  gauges.add(metric::worker_restarts, {model, member.name()}, static_cast<double>(member.restarts));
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

// So that the boards show the very first turns. Series with open-ended labels appear with their first event.
void add_zeros(Metrics& metrics, std::string_view model) {
  for (const Metric& each :
       {metric::prompt_tokens, metric::completion_tokens, metric::predicted_tokens, metric::reported_tokens,
        metric::seconds_saved, metric::retries, metric::queue_wait, metric::overhead}) {
    metrics.declare(each, {model});
  }
  for (const std::string_view source : router::source_names) {
    for (const Metric& each : {metric::cached_tokens, metric::turns, metric::first_token})
      metrics.declare(each, {model, source});
  }
  for (const std::string_view reason : router::reason_names) metrics.declare(metric::misses, {model, reason});
  for (const RouteInfo& route : routes) metrics.declare(metric::requests, {model, route.name, "200"});
  for (const char* operation : {"save", "restore"}) {
    metrics.declare(metric::snapshot_operations, {operation, "ok"});
    metrics.declare(metric::snapshot_seconds, {operation});
    metrics.declare(metric::snapshot_traffic, {operation});
  }
}

void add_model_series(Metrics& metrics, Metrics& gauges, const Model& model) {
  const std::string_view current = name(model.residence().state);
  for (const std::string_view state : model_state_names)
    gauges.add(metric::model_state, {model.name(), state}, state == current ? 1 : 0);
  for (const char* reason : {"drain", "upgrade", "move", "join"})
    metrics.declare(metric::prefills_ahead, {model.name(), reason});
  metrics.declare(metric::moved_bytes, {model.name()});
  for (const char* reason : {"drain", "busy", "join"}) {
    for (const char* outcome : {"snapshot", "transcript", "failed"})
      metrics.declare(metric::moves, {model.name(), reason, outcome});
  }
  if (!model.config().fallback.empty()) metrics.declare(metric::fallbacks, {model.name()});
  if (!model.config().launch) return;
  metrics.declare(metric::model_load_seconds, {model.name()});
  for (const char* outcome : {"ok", "failed"}) metrics.declare(metric::model_loads, {model.name(), outcome});
}

void add_paging_zeros(Metrics& metrics, std::string_view model) {
  for (const std::string_view outcome : std::span(paging::outcome_names).subspan(1))  // "none" is not counted
    metrics.declare(metric::paging_turns, {model, outcome});
  for (const char* kind : {"sent", "served", "recalled"}) metrics.declare(metric::paging_tokens, {model, kind});
}

}  // namespace

std::string_view slot_state(const router::Slot& slot) {
  if (slot.phase == router::Phase::idle) return slot.frontier.size() == 0 ? "empty" : "warm";
  return slot.phase == router::Phase::serving ? "serving" : "tending";
}

std::string Scraper::exposition() const {
  requests.book();
  metrics.declare(metric::index_waits);
  for (const char* outcome : {"ok", "partial", "failed"}) metrics.declare(metric::reloads, {outcome});
  Metrics gauges;
  for (const SharedModel& model : fleet.models()) {
    add_model_series(metrics, gauges, *model);
    add_zeros(metrics, model->name());
    if (model->settings->tuning->paging.enabled) add_paging_zeros(metrics, model->name());
  }
  const router::SnapshotUsage snapshots = scheduler.snapshot_usage();
  gauges.add(metric::queue_depth, {}, static_cast<double>(scheduler.queued()));
  gauges.add(metric::held, {}, static_cast<double>(scheduler.held()));
  gauges.add(metric::snapshots, {}, static_cast<double>(snapshots.count));
  gauges.add(metric::snapshot_bytes, {}, static_cast<double>(snapshots.bytes));
  gauges.add(metric::snapshot_budget, {}, static_cast<double>(snapshots.max_bytes));
  for (const SharedWorker& worker : fleet.workers())
    add_worker_gauges(gauges, *worker, scheduler.worker(worker->endpoint->index));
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
