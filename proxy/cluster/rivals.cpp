#include "proxy/cluster/rivals.hpp"

#include <algorithm>

#include "proxy/clock.hpp"
#include "proxy/report/log.hpp"
#include "workers/llama_engine.hpp"

namespace warmline::proxy {
namespace {

// One request by hand is no rival.
constexpr std::size_t convincing_traces = 3;
constexpr router::Seconds trace_memory = std::chrono::minutes(1);
// An engine whose /slots is read every second never notices that a client has left.
constexpr std::size_t checks_per_look = 3;
constexpr auto look_timeout = std::chrono::seconds(1);
constexpr int checks_per_declaration = 5;
constexpr config::Duration shortest_declaration = std::chrono::seconds(2);

// The first to come owns the engine, and any other says so in a second key, which all of them read.
constexpr const char* declare_script = R"(
local owner = redis.call('GET', KEYS[1])
redis.call('SET', KEYS[(not owner or owner == ARGV[1]) and 1 or 2], ARGV[1], 'PX', ARGV[2])
return redis.call('EXISTS', KEYS[2]))";

}  // namespace

bool Rivals::update(const Probed& probed) {
  // Nothing else has the key of a launched engine.
  if (probed.engine() == nullptr || backend_.launched.supervisor != nullptr) return backend_.contested.exchange(false);
  const std::size_t foreign = ++checks_ % checks_per_look == 0 ? count_foreign_tasks(probed) : 0;
  const std::size_t found = foreign + backend_.surprises.exchange(0);
  const router::Seconds now = unix_now();
  if (foreign > 0) foreign_task_seen_ = now;
  traces_.insert(traces_.end(), std::min(found, convincing_traces), now);
  while (!traces_.empty() && (traces_.size() > convincing_traces || now - traces_.front() > trace_memory))
    traces_.pop_front();
  if (found > 0 && (traces_.size() == convincing_traces || now < seen_until_)) {
    seen_until_ = now + core_.live->timeouts.contention;
    traces_.clear();
  }
  declare(probed, now);

  const bool contested = now < std::max(seen_until_, declared_until_);
  if (backend_.contested.exchange(contested) == contested) return false;
  if (!contested) {
    log::info("worker {} leaves safe mode", backend_.name);
  } else if (now >= declared_until_ && now - foreign_task_seen_ > trace_memory) {
    log::warn(
        "worker {} is in safe mode, without slot leases or snapshots: its slots lose what they hold. Either something "
        "else uses its slots, or it empties them itself, as with --kv-unified or --sleep-idle-seconds",
        backend_.name);
  } else {
    log::warn(
        "worker {} is in safe mode, without slot leases or snapshots: {} uses its slots too. Give it one warmline, and "
        "reach that with `engine: warmline`",
        backend_.name, now < declared_until_ ? "another replica" : "something else");
  }
  return true;
}

Rivals::Stamps Rivals::stamps(std::size_t slots) const {
  Stamps all(slots);
  core_.dispatcher.with_router([&](const router::Router& router) {
    const router::Worker& worker = router.workers()[backend_.index];
    if (worker.unslotted > 0) return;
    if (backend_.contested) std::ranges::fill(all, Stamp{worker.epoch, {}, false, false, worker.last_grant});
    for (std::size_t i = 0; i < std::min(slots, worker.slots.size()); ++i) {
      const router::Slot& slot = worker.slots[i];
      if (slot.phase != router::Phase::idle || slot.frontier.size() == 0) continue;
      all[i] = Stamp{worker.epoch, slot.frontier.used, slot.tended, slot.idle_saved, slot.frontier.held};
    }
  });
  return all;
}

std::size_t Rivals::count_foreign_tasks(const Probed& probed) {
  const std::size_t slots = probed.profile.slots;
  Stamps earlier = std::exchange(stamps_, stamps(slots));
  auto earlier_tasks = std::exchange(tasks_, std::vector<std::optional<std::size_t>>(slots));
  if (std::ranges::none_of(stamps_, [](const auto& stamp) { return stamp.has_value(); })) return 0;
  try {
    const workers::JsonReply states = probed.engine()->get("/slots", {.timeout = look_timeout});
    for (const json::Value state : states.root()) {
      if (const std::size_t id = state["id"].count().value_or(slots); id < slots) tasks_[id] = state["id_task"].count();
    }
  } catch (const std::runtime_error&) {
    return 0;  // it is inside a long batch, or hides its slots
  }
  earlier.resize(slots);
  earlier_tasks.resize(slots);
  const Stamps later = stamps(slots);
  std::size_t found = 0;
  for (std::size_t i = 0; i < slots; ++i) {
    if (earlier[i] && earlier[i] == later[i] && earlier_tasks[i] && tasks_[i] && earlier_tasks[i] != tasks_[i]) ++found;
  }
  return found;
}

void Rivals::declare(const Probed& probed, router::Seconds now) {
  if (!core_.cluster.placements) return;
  // Without a name for its process, only an address beyond loopback means the same engine to every replica.
  const std::string& instance = probed.profile.slot.instance;
  if (instance.empty() && backend_.config.url.address.is_loopback()) return;
  const std::string key = "warmline:engine:" + core_.cluster.hasher(instance.empty() ? backend_.name : instance).hex();
  const config::Duration life =
      std::max(shortest_declaration, checks_per_declaration * core_.live->timeouts.health_interval);
  const router::Valkey::Reply reply = core_.cluster.placements->call(
      {"EVAL", declare_script, "2", key, key + ":rival", core_.cluster.id, std::to_string(life.count())});
  // A rival does not go away because Valkey does.
  if (reply ? *reply == std::vector<std::string>{"1"} : now < declared_until_) declared_until_ = now + life;
}

}  // namespace warmline::proxy
