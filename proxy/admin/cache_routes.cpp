#include "proxy/admin/cache_routes.hpp"

#include <algorithm>
#include <set>

#include "base/clock.hpp"
#include "base/error.hpp"
#include "proxy/hosts/mover.hpp"
#include "proxy/hosts/remote_tier.hpp"
#include "proxy/replicas/shared_responses.hpp"
#include "telemetry/log.hpp"
#include "transcript/json/text.hpp"
#include "transcript/json/writer.hpp"
#include "workers/launch/engine_log.hpp"

namespace warmline::proxy {
namespace {

using router::Selection;

constexpr double busy_slot_wait_s = 10;
constexpr auto busy_slot_poll = std::chrono::milliseconds(10);

struct Holding {
  std::size_t records = 0;
  std::size_t snapshots = 0;
  std::uint64_t snapshot_bytes = 0;
  std::size_t slots = 0;
  Seconds used{};
};

// Clears the selected slots in their engines, each as soon as it is idle.
class SlotPurge {
 public:
  explicit SlotPurge(const Selection& selection) : selection_(selection) {}

  void run(const Fleet& fleet, const Pool& pool) {
    std::vector<std::pair<SharedWorker, std::size_t>> pending;
    for (const SharedWorker& worker : fleet.workers()) {
      if (selection_.model && *selection_.model != worker->endpoint->model->config.name) continue;
      const std::size_t slots = worker->state().slots.size();
      if (slots == 0 && !Mover::purge(*worker, selection_, [&] { return pool.is_stopping(); }))
        out_of_reach.insert(worker->name());
      for (std::size_t slot = 0; slot < slots; ++slot) pending.emplace_back(worker, slot);
    }
    for (const Stopwatch watch;; pause(busy_slot_poll)) {
      std::erase_if(pending, [&](const auto& place) { return try_slot(*place.first, place.second); });
      if (pending.empty() || watch.seconds() > busy_slot_wait_s || pool.is_stopping()) break;
    }
    busy = pending.size();
  }

  std::size_t cleared = 0;
  std::size_t busy = 0;
  std::set<std::string> out_of_reach;  // workers that are down, or manage their own cache

 private:
  // A slot whose content is unknown may hold anyone's, and clearing it costs no hit.
  [[nodiscard]] bool selects(const Worker& worker, const router::Slot& slot) const {
    if (!slot.frontier.scope) return slot.phase == router::Phase::idle;
    const bool in_use = slot.phase == router::Phase::serving;
    return selection_.matches(slot.frontier.tenant, worker.endpoint->model->config.name,
                              in_use ? unix_now() : slot.frontier.used);
  }

  // False if it has to be tried again.
  bool try_slot(const Worker& worker, std::size_t slot) {
    const auto wanted = [&](const router::Slot& state) { return selects(worker, state); };
    const std::optional<router::SharedLease> leased =
        worker.endpoint->scheduler->lease_slot(worker.index(), slot, wanted);
    if (!leased || !*leased) return !leased;
    router::Lease& lease = **leased;
    const router::Frontier held = std::exchange(lease.grant.slot->frontier, {});
    lease.publish(router::Phase::upkeep);
    if (!clear(worker, slot)) {
      out_of_reach.insert(worker.name());
    } else if (held.size() > 0) {
      ++cleared;
    }
    return true;
  }

  static bool clear(const Worker& worker, std::size_t slot) {
    if (!worker.is_up()) return false;
    try {
      worker.engine()->clear_slot(slot);
      return true;
    } catch (const std::runtime_error& error) {
      log::warn("worker {}: cannot clear slot {}: {}", worker.name(), slot, error.what());
      return false;
    }
  }

  const Selection& selection_;
};

}  // namespace

std::string CacheRoutes::list(const Selection& selection) const {
  std::map<std::pair<std::string, std::string>, Holding> holdings;
  const auto holding = [&](std::string_view tenant, std::string_view model, Seconds used) -> Holding& {
    Holding& found = holdings[{std::string(tenant), std::string(model)}];
    found.used = std::max(found.used, used);
    return found;
  };
  const auto count = [&](std::string_view tenant, std::string_view model, Seconds used) {
    ++holding(tenant, model, used).records;
  };
  index.visit(selection, count);
  responses.visit(selection, count);
  for (const router::Snapshot& snapshot : catalog.list()) {
    if (!selection.matches(snapshot.tenant, snapshot.model, snapshot.used)) continue;
    Holding& found = holding(snapshot.tenant, snapshot.model, snapshot.used);
    ++found.snapshots;
    found.snapshot_bytes += snapshot.bytes;
  }
  for (const SharedWorker& worker : fleet.workers()) {
    const std::string& model = worker->endpoint->model->config.name;
    for (const router::Slot& slot : worker->state().slots) {
      const router::Frontier& frontier = slot.frontier;
      if (frontier.size() > 0 && selection.matches(frontier.tenant, model, frontier.used))
        ++holding(frontier.tenant, model, frontier.used).slots;
    }
  }

  json::Array entries;
  for (const auto& [owner, held] : holdings) {
    json::Object entry;
    entry.text("tenant", owner.first).text("model", owner.second).number("records", held.records);
    entry.number("views", views.count({owner.first, owner.second, selection.used_before}));
    entry.number("snapshots", held.snapshots).number("snapshot_bytes", held.snapshot_bytes).number("slots", held.slots);
    entries.add(entry.real("last_used", held.used.count()));
  }
  return json::Object().real("time", unix_now().count()).raw("cache", entries.str()).str();
}

std::string CacheRoutes::purge(const Selection& selection) const {
  const std::uint64_t errors = database.errors();
  stop_moves(selection);
  const auto stopping = [this] { return pool.is_stopping(); };
  json::Object out;
  // The remote tier goes first, or a fetch could bring something back.
  std::optional<std::string> left_remote;
  std::size_t remote_conversations = 0;
  const auto purge_remote = [&] {
    try {
      if (remote != nullptr && !left_remote) remote_conversations += remote->tier.purge(selection, stopping);
    } catch (const std::runtime_error& error) {
      left_remote = error.what();
    }
  };
  purge_remote();
  // Then the slots, or idle work would save them again.
  SlotPurge slots(selection);
  slots.run(fleet, pool);
  std::optional<std::string> left_on_disk;
  try {
    out.number("slots", slots.cleared).number("snapshots", snapshots.purge(selection));
  } catch (const std::runtime_error& error) {
    left_on_disk = error.what();
  }
  out.number("views", views.purge(selection));
  out.number("records", index.purge(selection, stopping) + responses.purge(selection));
  if (remote != nullptr) {  // a turn that has ended meanwhile may have been sent
    stop_moves(selection);
    purge_remote();
    out.number("remote_conversations", remote_conversations);
  }
  if (cluster.responses)
    out.number("shared_responses", purge_shared_responses(*cluster.responses, selection, config.index.ttl, stopping));
  forget_texts();
  workers::erase_logs(workers::log_dir_of(config), selection.model);  // a log knows neither tenants nor ages
  store.erase_frontiers();
  for (const SharedModel& model : fleet.all_models()) model->scheduler->rewrite_frontiers();
  database.compact(router::Database::main_family);
  database.compact(router::Database::text_family);
  if (stopping()) throw Error(503, "draining", "warmline stopped before the purge was done");
  if (left_on_disk) throw Error(507, "disk_full", "bytes of deleted snapshots are still on the disk: " + *left_on_disk);
  if (left_remote)
    throw Error(502, "remote_failed", "this host is purged, but the remote tier is not: " + *left_remote);
  if (database.errors() != errors) throw Error(500, "index_failed", "the index failed during the purge");

  out.number("busy_slots", slots.busy).raw("workers_not_cleared", json::array_of_texts(slots.out_of_reach));
  log::info("purged the cache: {}", out.str());
  return out.str();
}

}  // namespace warmline::proxy
