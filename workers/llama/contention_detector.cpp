#include "workers/llama/contention_detector.hpp"

#include <algorithm>
#include <array>

#include "base/clock.hpp"
#include "telemetry/log.hpp"

namespace warmline::workers::llama {
namespace {

// One request by hand is no rival.
constexpr std::size_t convincing_traces = 3;
constexpr Seconds trace_memory = std::chrono::minutes(1);
// The checks before each look at the slots, from an engine's last use on. One whose /slots is read every second never
// notices that a client has left, and one that is looked at for ever never falls asleep.
constexpr std::array<std::size_t, 4> look_intervals{2, 2, 8, 32};
constexpr auto look_timeout = std::chrono::seconds(1);
constexpr int checks_per_declaration = 5;
constexpr config::Duration shortest_declaration = std::chrono::seconds(2);

// The first to come owns the engine, and any other says so in a second key, which all of them read.
constexpr const char* declare_script = R"(
local owner = redis.call('GET', KEYS[1])
redis.call('SET', KEYS[(not owner or owner == ARGV[1]) and 1 or 2], ARGV[1], 'PX', ARGV[2])
return redis.call('EXISTS', KEYS[2]))";

}  // namespace

bool ContentionDetector::update(bool is_asleep) {
  // Nothing else has the key of a launched engine.
  if (engine_.endpoint->launched.supervisor && !engine_.endpoint->config.api_key.empty()) return false;
  const std::size_t foreign = !is_asleep && is_time_to_look() ? count_foreign_tasks() : 0;
  const std::size_t found = foreign + surprises_.exchange(0);
  const Seconds now = unix_now();
  if (foreign > 0) std::tie(foreign_task_seen_, quiet_looks_) = std::pair(now, 0);
  traces_.insert(traces_.end(), std::min(found, convincing_traces), now);
  while (!traces_.empty() && (traces_.size() > convincing_traces || now - traces_.front() > trace_memory))
    traces_.pop_front();
  if (found > 0 && (traces_.size() == convincing_traces || now < seen_until_)) {
    seen_until_ = now + engine_.services.settings->timeouts.contention;
    traces_.clear();
  }
  declare(now);

  const bool contested = now < std::max(seen_until_, declared_until_);
  if (contested_.exchange(contested) == contested) return false;
  if (!contested) {
    log::info("worker {} leaves safe mode", engine_.endpoint->name);
  } else if (now >= declared_until_ && now - foreign_task_seen_ > trace_memory) {
    log::warn(
        "worker {} is in safe mode, so it picks its own slots and gets no snapshots: its slots lose their "
        "conversations. Either something "
        "else uses its slots, or it empties them itself, as with --kv-unified",
        engine_.endpoint->name);
  } else {
    log::warn(
        "worker {} is in safe mode, so it picks its own slots and gets no snapshots: {} uses its slots too. Give it "
        "one warmline, and "
        "reach that with `engine: warmline`",
        engine_.endpoint->name, now < declared_until_ ? "another replica" : "something else");
  }
  return true;
}

ContentionDetector::Stamps ContentionDetector::stamps() const {
  Stamps all(slots_);
  const router::WorkerState worker = engine_.endpoint->scheduler->worker(engine_.endpoint->index);
  if (worker.unslotted > 0) return all;
  if (contested_) std::ranges::fill(all, Stamp{worker.epoch, {}, false, false, worker.last_grant});
  for (std::size_t i = 0; i < std::min(slots_, worker.slots.size()); ++i) {
    const router::Slot& slot = worker.slots[i];
    if (slot.phase != router::Phase::idle || slot.frontier.size() == 0) continue;
    all[i] = Stamp{worker.epoch, slot.frontier.used, slot.had_upkeep, slot.idle_saved, slot.frontier.held};
  }
  return all;
}

bool ContentionDetector::is_time_to_look() {
  const router::WorkerState worker = engine_.endpoint->scheduler->worker(engine_.endpoint->index);
  if (std::exchange(last_grant_, worker.last_grant) != worker.last_grant || worker.load() > 0) quiet_looks_ = 0;
  ++checks_since_look_;
  // Safe mode may end only if looks have shown that the rival is gone.
  if (contested_) quiet_looks_ = 0;
  if (quiet_looks_ == look_intervals.size() || checks_since_look_ < look_intervals.at(quiet_looks_)) return false;
  checks_since_look_ = 0;
  ++quiet_looks_;
  return true;
}

std::size_t ContentionDetector::count_foreign_tasks() {
  Stamps earlier = std::exchange(stamps_, stamps());
  auto earlier_tasks = std::exchange(tasks_, std::vector<std::optional<std::size_t>>(slots_));
  if (std::ranges::none_of(stamps_, [](const auto& stamp) { return stamp.has_value(); })) return 0;
  try {
    tasks_ = client_.tasks(slots_, {.timeout = look_timeout});
  } catch (const std::runtime_error&) {
    return 0;  // it is inside a long batch, or hides its slots
  }
  earlier.resize(slots_);
  earlier_tasks.resize(slots_);
  const Stamps later = stamps();
  std::size_t found = 0;
  for (std::size_t i = 0; i < slots_; ++i) {
    if (earlier[i] && earlier[i] == later[i] && earlier_tasks[i] && tasks_[i] && earlier_tasks[i] != tasks_[i]) ++found;
  }
  return found;
}

void ContentionDetector::declare(Seconds now) {
  const Replicas& replicas = engine_.services.replicas;
  if (replicas.valkey == nullptr) return;
  // Without a name for its process, only an address beyond loopback means the same engine to every replica.
  const std::string& instance = engine_.profile().process;
  if (instance.empty() && engine_.endpoint->config.url.address.is_loopback()) return;
  const std::string key =
      "warmline:engine:" + replicas.hasher(instance.empty() ? engine_.endpoint->name : instance).hex();
  const config::Duration life =
      std::max(shortest_declaration, checks_per_declaration * engine_.services.settings->timeouts.health_interval);
  const router::Valkey::Reply reply = replicas.valkey->call(
      {"EVAL", declare_script, "2", key, key + ":rival", std::string(replicas.id), std::to_string(life.count())});
  // A rival does not go away because Valkey does.
  if (reply ? *reply == std::vector<std::string>{"1"} : now < declared_until_) declared_until_ = now + life;
}

}  // namespace warmline::workers::llama
