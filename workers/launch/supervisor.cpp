#include "workers/launch/supervisor.hpp"

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <deque>
#include <fstream>
#include <functional>
#include <mutex>
#include <thread>
#include <utility>

#include <fmt/ranges.h>
#include <spdlog/spdlog.h>

#include "base/files.hpp"
#include "base/private_dir.hpp"
#include "base/random_hex.hpp"
#include "workers/launch/backoff.hpp"
#include "workers/launch/devices.hpp"
#include "workers/launch/engine_command.hpp"
#include "workers/launch/engine_health.hpp"
#include "workers/launch/engine_log.hpp"
#include "workers/launch/engine_rules.hpp"
#include "workers/launch/fit/memory_report.hpp"
#include "workers/launch/fit/sizing.hpp"
#include "workers/launch/reserved_port.hpp"

namespace warmline::workers {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr std::size_t start_tries = 3;
constexpr std::size_t key_bytes = 24;
constexpr auto tick = 20ms;
constexpr auto starting_tick = 5ms;  // a request may be waiting
constexpr auto hang_check_interval = 1s;
constexpr auto stable_after = 10s;  // an engine that was healthy for this long starts its back-off afresh

// How one run of an engine went.
struct Run {
  std::string ending;
  std::optional<Clock::time_point> healthy_since;
  std::optional<std::size_t> shorter_context;  // it was ended, to be started again with this
};

// Copies the engine's output to its log meanwhile, since an engine waits while its pipe is full. A pause of warmline's
// own can make one call time out, so it takes two.
bool hangs(const HttpClient& client, std::chrono::milliseconds patience, const std::function<bool()>& goes_on) {
  for (int calls = 0; calls < 2; ++calls) {
    try {
      static_cast<void>(client.get("/health", {patience / 2, [&] { return !goes_on(); }}));
      return false;
    } catch (const Error& error) {
      if (error.fault() != Fault::silent) return false;
    }
  }
  return true;
}

// What decides whether a saved state fits. Throws if the system's config file breaks the launcher's rules.
std::string checked_identity(const LaunchSpec& spec) {
  if (!spec.command.empty()) return launch_identity(spec);
  const std::string ini = read_file(spec.system_config);
  check_engine_config(ini, spec.system_config.string());
  return launch_identity(spec) + ini;
}

// A command may name its weights in ways that no identity covers.
std::string probe_key(const LaunchSpec& spec, std::size_t replica) {
  if (!spec.command.empty()) return {};
  return fmt::format("{} {} {} {} {}", strict_identity(spec), checked_identity(spec), spec.has_tenants,
                     spec.snapshot_dir.string(), fmt::join(gpus_of(spec, replica), ","));
}

// Bounded, since a grandchild may still be writing.
void drain(ChildProcess& child, EngineLog& log) {
  for (int reads = 0; reads < 64; ++reads) {
    const auto output = child.read(0ms);
    if (output.empty()) return;
    log.append(output);
  }
}

// A script may have to pass a signal on, as to a container.
bool is_wrapper(const std::filesystem::path& binary) {
  return binary.filename() != bundled_engine().filename() && std::ifstream(binary).get() == '#';
}

// llama-server has nothing to write out, and a request may be waiting for its memory. Another engine may save gigabytes
// of its cache first: TensorFold allows itself 20 s for that, and ds4 and Lucebox set no limit.
std::chrono::milliseconds stop_grace_of(const LaunchSpec& spec, bool has_served) {
  if (spec.stop_timeout) return *spec.stop_timeout;
  if (!spec.command.empty()) return has_served ? 90s : 15s;
  return is_wrapper(spec.binary) ? 3s : 0s;
}

// A shell that wraps the engine ends at once, so the wait is for all that write to the log.
void stop_gently(ChildProcess& child, EngineLog& log, std::chrono::milliseconds grace) {
  child.terminate();
  const auto deadline = Clock::now() + grace;
  while ((!child.ending() || child.may_write()) && Clock::now() < deadline) log.append(child.read(2ms));
}

std::string size_in_words(const LaunchSpec& spec, std::size_t replica) {
  if (!spec.command.empty()) return {};
  const bool names_gpus = !spec.gpus.empty() && !chooses_devices(spec.args);
  return fmt::format(", with {} slot{} of {} tokens{}", spec.slots, spec.slots == 1 ? "" : "s", spec.context,
                     names_gpus ? fmt::format(" on {}", fmt::join(gpus_of(spec, replica), " and ")) : "");
}

// Other programs may have taken memory since the context was chosen. If no context fits any more, one that has grown
// goes back to the usual length, since its KV would push more layers off the GPU.
std::optional<std::size_t> shorter_context_for(const LaunchSpec& spec, const MemoryReport& report) {
  const std::uint64_t shortfall = report.shortfall(spec.cards * engine_margin(spec.args));
  if (shortfall == 0 || spec.token_bytes == 0) return std::nullopt;
  if (const auto context = shortened({spec.slots, spec.context}, spec.token_bytes, shortfall)) return context;
  return spec.context > usual_context ? std::optional(usual_context) : std::nullopt;
}

// Returns the bytes that did not fit.
std::uint64_t warn_of_spill(const LaunchSpec& spec, const MemoryReport& report, const std::string& replica) {
  const bool is_placed = places_layers(spec.args);
  const std::uint64_t shortfall = report.shortfall(is_placed ? 0 : spec.cards * engine_margin(spec.args));
  if (shortfall == 0 && (is_placed || report.layers_on_cpu == 0)) return 0;
  const std::string missing = shortfall > 0 ? fmt::format(" by {} MiB", shortfall / config::mib) : "";
  const std::string part =
      report.layers_on_cpu > 0 ? fmt::format("{} of its layers", report.layers_on_cpu) : "some of it";
  spdlog::warn(
      "engine {} DOES NOT FIT THE GPU{}, so it is slower, with {} in the host's memory. Give it a shorter context, "
      "fewer slots or a smaller quantization, or free some of the GPU's memory",
      replica, missing, part);
  return std::max(shortfall, config::mib);
}

}  // namespace

// Each replica has a thread that launches its engine, copies its output to the log and waits for its end.
class Supervisor::Fleet {
 public:
  explicit Fleet(LaunchSpec spec) : spec_(std::move(spec)), ports_(spec_.replicas), loading_(spec_.gpus.size()) {
    statuses_.assign(spec_.replicas, {.identity = checked_identity(spec_)});
    for (const auto& port : ports_) {
      replicas_.push_back({replica_name(spec_.name, replicas_.size()), port.number(),
                           spec_.command.empty() ? random_hex(key_bytes) : ""});
    }
  }

  ~Fleet() { stop(); }

  void stop() {
    {
      const std::scoped_lock lock(mutex_);
      stopping_ = true;
    }
    stop_requested_.notify_all();
    for (auto& thread : threads_) thread.join();
    threads_.clear();
  }

  Fleet(const Fleet&) = delete;
  Fleet& operator=(const Fleet&) = delete;

  // Apart from the constructor, so that the destructor joins the other threads if one cannot start.
  void start() {
    for (std::size_t i = 0; i < replicas_.size(); ++i) threads_.emplace_back([this, i] { keep_running(i); });
  }

  [[nodiscard]] const std::vector<Replica>& replicas() const { return replicas_; }

  [[nodiscard]] Status status(std::size_t replica) const {
    const std::scoped_lock lock(mutex_);
    return statuses_.at(replica);
  }

 private:
  void keep_running(std::size_t replica) {
    std::size_t failed_starts = 0;
    LaunchSpec spec = spec_;
    for (std::size_t failures = 0; !stopping_;) {
      EngineLog log(log_of(replica));
      const Run run = run_engine(replica, spec, log);
      if (stopping_) return;
      spec.context = run.shorter_context.value_or(spec_.context);
      if (run.shorter_context) {
        spdlog::info("engine {} finds too little of the GPU free, and gets a shorter context", replicas_[replica].name);
        continue;
      }
      failures = run.healthy_since && Clock::now() - *run.healthy_since >= stable_after ? 1 : failures + 1;
      failed_starts = run.healthy_since ? 0 : failed_starts + 1;
      record_end(replica, run, log, failed_starts);
      std::unique_lock lock(mutex_);
      stop_requested_.wait_for(lock, restart_delay(failures), [this] { return stopping_.load(); });
    }
  }

  // An engine fits its layers to the memory that is free when it starts, so those that share a device load in turn.
  std::unique_lock<std::mutex> wait_for_device(std::size_t replica) {
    if (loading_.empty()) return {};
    return std::unique_lock(loading_[(replica * spec_.cards) % loading_.size()]);
  }

  Run run_engine(std::size_t replica, const LaunchSpec& spec, EngineLog& log) {
    const Replica& self = replicas_[replica];
    try {
      std::unique_lock loading = wait_for_device(replica);
      if (stopping_) return {};
      auto identity = checked_identity(spec);
      update(replica, [&](Status& status) { status.identity = std::move(identity); });
      const std::string key = probe_key(spec, replica);
      Command command = engine_command(spec, {usable_cores(), current_environment(), has_all_cores()}, replica,
                                       self.port, self.api_key);
      // A service manager may signal every process at once, but the engine must stay until its slots are saved.
      command.blocks_stop_signals = stop_grace_of(spec, true) == 0s;
      ChildProcess child(command);
      spdlog::info("engine {} is starting on port {}{}; its log is {}", self.name, self.port,
                   size_in_words(spec, replica), log_of(replica).string());
      MemoryReport report(spec.args);
      const auto healthy_since = wait_until_healthy(replica, child, [&](std::string_view output) {
        log.append(output);
        report.read(output);
        return !shorter_context_for(spec, report);
      });
      if (const auto context = shorter_context_for(spec, report)) {
        stop_gently(child, log, stop_grace_of(spec, false));
        return {.shorter_context = context};
      }
      if (healthy_since) record_start(replica, spec, key, report);
      loading = {};
      if (healthy_since && watch_for_hang(replica, child, log))
        return {"stopped answering, and was killed", healthy_since};
      if (!child.ending()) stop_gently(child, log, stop_grace_of(spec_, healthy_since.has_value()));
      drain(child, log);
      return {child.ending().value_or("was killed"), healthy_since};
    } catch (const std::exception& error) {
      return {fmt::format("was not launched ({})", error.what()), std::nullopt};
    }
  }

  [[nodiscard]] HttpClient client_of(std::size_t replica, std::chrono::milliseconds connect_timeout) const {
    return {Peer({{"127.0.0.1", replicas_[replica].port}}, replicas_[replica].api_key), connect_timeout};
  }

  // Returns the time at which it became healthy. Nothing if it has ended before that, if it must stop, or if
  // `takes_output` returns false.
  std::optional<Clock::time_point> wait_until_healthy(std::size_t replica, ChildProcess& child,
                                                      const std::function<bool(std::string_view)>& takes_output) {
    const HttpClient client = client_of(replica, 500ms);
    const auto started = Clock::now();
    for (auto next_probe = started; !stopping_ && !child.ending() && takes_output(child.read(starting_tick));) {
      if (Clock::now() < next_probe) continue;
      if (is_healthy(client)) return Clock::now();
      next_probe = Clock::now() + std::clamp<Clock::duration>((Clock::now() - started) / 50, starting_tick, 10 * tick);
    }
    return std::nullopt;
  }

  // Returns when the engine has ended, must stop or hangs. True for the last. This thread sees that even after the
  // model's loop has halted, so a hung engine holds up no exit.
  bool watch_for_hang(std::size_t replica, ChildProcess& child, EngineLog& log) {
    const HttpClient client = client_of(replica, spec_.patience);
    const auto runs = [&] { return !stopping_ && !child.ending(); };
    const auto goes_on = [&] {
      drain(child, log);
      return runs();
    };
    for (auto next_check = Clock::now() + hang_check_interval; runs(); log.append(child.read(tick))) {
      if (Clock::now() < next_check) continue;
      if (hangs(client, spec_.patience, goes_on)) return true;
      next_check = Clock::now() + hang_check_interval;
    }
    return false;
  }

  // `key` is the probe key from before the start.
  void record_start(std::size_t replica, const LaunchSpec& spec, const std::string& key, const MemoryReport& report) {
    Weights weights = launched_weights(spec);
    weights.settings += read_file(spec.system_config);
    const bool has_same_files = probe_key(spec, replica) == key;
    const std::uint64_t spilled = spec.command.empty() ? warn_of_spill(spec, report, replicas_[replica].name) : 0;
    update(replica, [&](Status& status) {
      status.is_healthy = true;
      status.probe_key = has_same_files ? key : "";
      status.spilled_bytes = spilled;
      if (spec.command.empty()) status.weights = std::make_shared<Weights>(has_same_files ? weights : Weights());
      status.failure.reset();
    });
  }

  void record_end(std::size_t replica, const Run& run, const EngineLog& log, std::size_t failed_starts) {
    spdlog::error("engine {} {}: it {}. The end of {}:\n{}", replicas_[replica].name,
                  run.healthy_since ? "died" : "cannot start", run.ending, log_of(replica).string(), log.tail());
    if (!run.healthy_since && failed_starts == start_tries && spec_.binary == bundled_engine())
      spdlog::info("if no model starts, run warmline engine install: it replaces an engine that cannot run here");
    const std::string complaint = log.complaint();
    update(replica, [&](Status& status) {
      ++status.restarts;
      status.is_healthy = false;
      if (failed_starts >= start_tries)
        status.failure = fmt::format("its engine {}{}{}", run.ending, complaint.empty() ? "" : ": ", complaint);
    });
  }

  template <class Change>
  void update(std::size_t replica, Change change) {
    const std::scoped_lock lock(mutex_);
    change(statuses_[replica]);
  }

  [[nodiscard]] std::filesystem::path log_of(std::size_t replica) const {
    return log_file(spec_.log_dir, replicas_[replica].name);
  }

  LaunchSpec spec_;
  std::vector<ReservedPort> ports_;
  std::vector<Replica> replicas_;
  std::deque<std::mutex> loading_;  // by device

  mutable std::mutex mutex_;
  std::vector<Status> statuses_;
  std::atomic<bool> stopping_ = false;
  std::condition_variable stop_requested_;
  std::vector<std::thread> threads_;
};

Supervisor::Supervisor(LaunchSpec spec) : checkpoints_(kept_checkpoints(spec)) {
  create_private_dir(spec.log_dir);
  if (!spec.snapshot_dir.empty()) create_private_dir(spec.snapshot_dir);
  fleet_ = std::make_unique<Fleet>(std::move(spec));
  fleet_->start();
}

Supervisor::~Supervisor() = default;

void Supervisor::stop() { fleet_->stop(); }

const std::vector<Supervisor::Replica>& Supervisor::replicas() const { return fleet_->replicas(); }

Supervisor::Status Supervisor::status(std::size_t replica) const { return fleet_->status(replica); }

std::optional<std::string> Supervisor::failure() const {
  for (std::size_t i = 1; i < replicas().size(); ++i) {
    if (!status(i).failure) return std::nullopt;
  }
  return status(0).failure;
}

}  // namespace warmline::workers
