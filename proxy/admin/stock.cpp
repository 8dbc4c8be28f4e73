#include "proxy/admin/stock.hpp"

#include <algorithm>
#include <set>
#include <thread>

#include "proxy/clock.hpp"
#include "proxy/cluster/shared_responses.hpp"
#include "proxy/report/log.hpp"
#include "transcript/error.hpp"
#include "transcript/json/text.hpp"
#include "transcript/json/writer.hpp"
#include "workers/llama_engine.hpp"

namespace warmline::proxy {
namespace {

using router::Router;
using router::Selection;

constexpr double busy_slot_wait_s = 10;
constexpr auto busy_slot_poll = std::chrono::milliseconds(10);

bool concerns(const Selection& selection, const Backend& backend) {
  return !selection.model || *selection.model == backend.model.config.name;
}

struct Holding {
  std::size_t records = 0;
  std::size_t snapshots = 0;
  std::uint64_t snapshot_bytes = 0;
  std::size_t slots = 0;
  router::Seconds used{};
};

// Clears the selected slots in their engines, each as soon as it is idle.
class SlotPurge {
 public:
  SlotPurge(Core& core, const Selection& selection) : core_(core), selection_(selection) {}

  void run() {
    std::vector<std::pair<const Backend*, std::size_t>> pending;
    for (const Backend* backend : core_.fleet.backends()) {
      if (!concerns(selection_, *backend)) continue;
      const std::size_t slots =
          core_.dispatcher.with_router([&](Router& router) { return router.workers()[backend->index].slots.size(); });
      if (slots == 0) out_of_reach.insert(backend->name);
      for (std::size_t slot = 0; slot < slots; ++slot) pending.emplace_back(backend, slot);
    }
    for (const Stopwatch watch;; std::this_thread::sleep_for(busy_slot_poll)) {
      std::erase_if(pending, [&](const auto& place) { return try_slot(*place.first, place.second); });
      if (pending.empty() || watch.seconds() > busy_slot_wait_s || core_.stopping) break;
    }
    busy = pending.size();
  }

  std::size_t cleared = 0;
  std::size_t busy = 0;
  std::set<std::string> out_of_reach;  // workers that are down, or manage their own cache

 private:
  // A slot whose content is unknown may hold anyone's, and clearing it costs no hit.
  [[nodiscard]] bool selects(const Backend& backend, const router::Slot& slot) const {
    if (!slot.frontier.scope) return slot.phase == router::Phase::idle;
    const bool in_use = slot.phase == router::Phase::serving;
    return selection_.matches(slot.frontier.tenant, backend.model.config.name,
                              in_use ? unix_now() : slot.frontier.used);
  }

  // False if it has to be tried again.
  bool try_slot(const Backend& backend, std::size_t slot) {
    bool selected = false;
    std::optional<router::Grant> grant = core_.dispatcher.with_router([&](Router& router) {
      const router::Worker& worker = router.workers()[backend.index];
      selected = slot < worker.slots.size() && selects(backend, worker.slots[slot]);
      return selected ? router.lease_idle(backend.index, slot) : std::nullopt;
    });
    if (!grant) return !selected;
    Lease lease(core_.dispatcher, std::move(*grant));
    const router::Frontier held = std::exchange(lease.grant.lease->frontier, {});
    lease.publish(router::Phase::tending);
    if (!scrub(backend, slot)) {
      out_of_reach.insert(backend.name);
    } else if (held.size() > 0) {
      ++cleared;
    }
    return true;
  }

  static bool scrub(const Backend& backend, std::size_t slot) {
    const std::shared_ptr<const Probed> probed = backend.probed();
    if (!backend.up || probed->engine() == nullptr) return false;
    try {
      probed->engine()->scrub({slot, ""}, {});
      return true;
    } catch (const std::runtime_error& error) {
      log::warn("worker {}: cannot clear slot {}: {}", backend.name, slot, error.what());
      return false;
    }
  }

  Core& core_;
  const Selection& selection_;
};

}  // namespace

std::string list_cache(Core& core, const Selection& selection) {
  std::map<std::pair<std::string, std::string>, Holding> holdings;
  const auto holding = [&](std::string_view tenant, std::string_view model, router::Seconds used) -> Holding& {
    Holding& found = holdings[{std::string(tenant), std::string(model)}];
    found.used = std::max(found.used, used);
    return found;
  };
  core.index.visit(selection, [&](std::string_view tenant, std::string_view model, router::Seconds used) {
    ++holding(tenant, model, used).records;
  });
  const std::vector<Backend*> backends = core.fleet.backends();
  const auto [workers, snapshots] =
      core.dispatcher.with_router([](Router& router) { return std::pair(router.workers(), router.catalog().list()); });
  for (const router::Snapshot& snapshot : snapshots) {
    if (!selection.matches(snapshot.tenant, snapshot.model, snapshot.used)) continue;
    Holding& found = holding(snapshot.tenant, snapshot.model, snapshot.used);
    ++found.snapshots;
    found.snapshot_bytes += snapshot.bytes;
  }
  for (const Backend* backend : backends) {
    const std::string& model = backend->model.config.name;
    for (const router::Slot& slot : workers[backend->index].slots) {
      const router::Frontier& frontier = slot.frontier;
      if (frontier.size() > 0 && selection.matches(frontier.tenant, model, frontier.used))
        ++holding(frontier.tenant, model, frontier.used).slots;
    }
  }

  json::Array list;
  for (const auto& [owner, held] : holdings) {
    json::Object entry;
    entry.text("tenant", owner.first).text("model", owner.second).number("records", held.records);
    entry.number("views", core.views.count({owner.first, owner.second, selection.used_before}));
    entry.number("snapshots", held.snapshots).number("snapshot_bytes", held.snapshot_bytes).number("slots", held.slots);
    list.add(entry.real("last_used", held.used.count()));
  }
  return json::Object().real("time", unix_now().count()).raw("cache", list.str()).str();
}

std::string purge_cache(Core& core, const Selection& selection) {
  const std::uint64_t errors = core.database.errors();
  // Slots go first, or idle work would save them again.
  SlotPurge slots(core, selection);
  slots.run();
  json::Object out;
  out.number("slots", slots.cleared).number("snapshots", core.vault.purge(selection));
  out.number("views", core.views.purge(selection));
  out.number("records", core.index.purge(selection, [&] { return core.stopping.load(); }));
  // Valkey knows a response's tenant, but neither its model nor its age.
  if (core.cluster.responses && !selection.model && !selection.used_before)
    out.number("shared_responses", purge_shared_responses(core, selection.tenant));
  // These know no tenant, and are rebuilt from the index as turns need them.
  core.recognizer.clear();
  core.texts.starts.clear();
  core.texts.frames.clear();
  core.texts.habits.clear();
  core.dispatcher.rewrite_frontiers();
  if (core.stopping) throw Error(503, "draining", "warmline stopped before the purge was done");
  core.database.compact();  // until then, deleted values stay in its files
  if (core.database.errors() != errors) throw Error(500, "index_failed", "the index failed during the purge");

  json::Array out_of_reach;
  for (const std::string& name : slots.out_of_reach) out_of_reach.raw(json::quote(name));
  out.number("busy_slots", slots.busy).raw("workers_not_cleared", out_of_reach.str());
  log::info("purged the cache: {}", out.str());
  return out.str();
}

}  // namespace warmline::proxy
