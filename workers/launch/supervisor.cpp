#include "workers/launch/supervisor.hpp"

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <deque>
#include <fstream>
#include <mutex>
#include <sstream>
#include <thread>
#include <utility>

#include <spdlog/spdlog.h>

#include "workers/http_client.hpp"
#include "workers/launch/backoff.hpp"
#include "workers/launch/devices.hpp"
#include "workers/launch/engine_command.hpp"
#include "workers/launch/engine_log.hpp"
#include "workers/launch/engine_rules.hpp"
#include "workers/launch/reserved_port.hpp"
#include "workers/private_dir.hpp"
#include "workers/random_hex.hpp"

namespace warmline::workers {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr std::size_t start_tries = 3;
constexpr std::size_t key_bytes = 24;
constexpr auto tick = 50ms;
constexpr auto stop_grace = 3s;
constexpr auto stable_after = 10s;  // an engine that was healthy for this long starts its back-off afresh

// How one run of an engine went.
struct Run {
  std::string ending;
  std::optional<Clock::time_point> healthy_since;
};

bool is_healthy(const HttpClient& client) {
  try {
    return client.get("/health", {500ms, {}}).status == 200;
  } catch (const Error&) {
    return false;
  }
}

// What decides whether a saved state fits. Throws if the system's config file breaks the launcher's rules.
std::string checked_identity(const LaunchSpec& spec) {
  std::ostringstream config;
  config << std::ifstream(spec.system_config).rdbuf();
  check_engine_config(config.str(), spec.system_config.string());
  return launch_identity(spec) + config.str();
}

// Bounded, since a grandchild may still be writing.
void drain(ChildProcess& child, EngineLog& log) {
  for (int reads = 0; reads < 64; ++reads) {
    const auto output = child.read(0ms);
    if (output.empty()) return;
    log.append(output);
  }
}

void stop_gently(ChildProcess& child, EngineLog& log) {
  child.terminate();
  const auto deadline = Clock::now() + stop_grace;
  while (!child.ending() && Clock::now() < deadline) log.append(child.read(10ms));
}

}  // namespace

// Each replica has a thread that launches its engine, copies its output to the log and waits for its end.
class Supervisor::Fleet {
 public:
  struct Status {
    std::uint64_t restarts = 0;
    bool has_started = false;
    std::optional<std::string> failure;
    std::string identity;
  };

  explicit Fleet(LaunchSpec spec) : spec_(std::move(spec)), ports_(spec_.replicas) {
    statuses_.assign(spec_.replicas, {.identity = checked_identity(spec_)});
    for (const auto& port : ports_) {
      replicas_.push_back({fmt::format("{}-{}", spec_.name, replicas_.size()), port.number(), random_hex(key_bytes)});
    }
  }

  ~Fleet() {
    {
      const std::scoped_lock lock(mutex_);
      stopping_ = true;
    }
    stop_requested_.notify_all();
    for (auto& thread : threads_) thread.join();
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
    std::call_once(surveyed_, [this] { survey_host(); });
    for (std::size_t failures = 0; !stopping_;) {
      EngineLog log(log_file(replica));
      const Run run = run_engine(replica, log);
      if (stopping_) return;
      failures = run.healthy_since && Clock::now() - *run.healthy_since >= stable_after ? 1 : failures + 1;
      record_end(replica, run, log, failures);
      std::unique_lock lock(mutex_);
      stop_requested_.wait_for(lock, restart_delay(failures), [this] { return stopping_.load(); });
    }
  }

  void survey_host() {
    host_ = {.cores = usable_cores(), .environment = current_environment()};
    if (chooses_devices(spec_.args)) return;
    host_.gpus = list_gpus(spec_.binary, [this] { return stopping_.load(); });
    loading_.resize(host_.gpus.size());
    if (const auto gpu = host_gpu(); gpu && host_.gpus.empty() && !stopping_) {
      spdlog::warn(
          "RUNNING ON THE CPU: this host has {}, but {} lists no GPU. Run warmline engine install --upgrade, or set "
          "engine.binary to a build for this GPU",
          *gpu, spec_.binary.string());
    }
  }

  // An engine fits its layers to the memory that is free when it starts, so those that share a device load in turn.
  std::unique_lock<std::mutex> wait_for_device(std::size_t replica) {
    return loading_.empty() ? std::unique_lock<std::mutex>() : std::unique_lock(loading_[replica % loading_.size()]);
  }

  Run run_engine(std::size_t replica, EngineLog& log) {
    const Replica& self = replicas_[replica];
    try {
      std::unique_lock loading = wait_for_device(replica);
      if (stopping_) return {};
      auto identity = checked_identity(spec_);
      update(replica, [&](Status& status) { status.identity = std::move(identity); });
      ChildProcess child(engine_command(spec_, host_, replica, self.port, self.api_key));
      spdlog::info("engine {} is starting on port {}; its log is {}", self.name, self.port, log_file(replica).string());
      const auto healthy_since = watch(replica, child, log, std::move(loading));
      if (!child.ending()) stop_gently(child, log);
      drain(child, log);
      return {child.ending().value_or("was killed"), healthy_since};
    } catch (const std::exception& error) {
      return {fmt::format("was not launched ({})", error.what()), std::nullopt};
    }
  }

  // Returns when the engine has ended or must stop, with the time at which it became healthy.
  std::optional<Clock::time_point> watch(std::size_t replica, ChildProcess& child, EngineLog& log,
                                         std::unique_lock<std::mutex> loading) {
    const Replica& self = replicas_[replica];
    const HttpClient client(fmt::format("http://127.0.0.1:{}", self.port), self.api_key, 500ms);
    std::optional<Clock::time_point> healthy_since;
    for (auto next_probe = Clock::now(); !stopping_ && !child.ending();) {
      log.append(child.read(tick));
      if (healthy_since || Clock::now() < next_probe) continue;
      if (is_healthy(client)) {
        healthy_since = Clock::now();
        loading = {};
        update(replica, [](Status& status) {
          status.has_started = true;
          status.failure.reset();
        });
      }
      next_probe = Clock::now() + tick;
    }
    return healthy_since;
  }

  void record_end(std::size_t replica, const Run& run, const EngineLog& log, std::size_t failures) {
    const auto report =
        fmt::format("engine {} {}: it {}. The end of {}:\n{}", replicas_[replica].name,
                    run.healthy_since ? "died" : "cannot start", run.ending, log_file(replica).string(), log.tail());
    update(replica, [&](Status& status) {
      ++status.restarts;
      if (!status.has_started && failures >= start_tries) status.failure = report;
    });
    spdlog::error("{}\nrestarting it in {} ms", report, restart_delay(failures).count());
  }

  template <class Change>
  void update(std::size_t replica, Change change) {
    const std::scoped_lock lock(mutex_);
    change(statuses_[replica]);
  }

  [[nodiscard]] std::filesystem::path log_file(std::size_t replica) const {
    auto name = replicas_[replica].name;
    std::ranges::replace(name, '/', '_');  // models are often named "maker/model"
    return spec_.log_dir / (name + ".log");
  }

  LaunchSpec spec_;
  std::vector<ReservedPort> ports_;
  std::vector<Replica> replicas_;
  std::once_flag surveyed_;
  Host host_;
  std::deque<std::mutex> loading_;  // by device

  mutable std::mutex mutex_;
  std::vector<Status> statuses_;
  std::atomic<bool> stopping_ = false;
  std::condition_variable stop_requested_;
  std::vector<std::thread> threads_;
};

Supervisor::Supervisor(LaunchSpec spec) : checkpoints_(kept_checkpoints(spec)) {
  check_model(spec.model);
  check_engine_args(spec.args);
  spec.binary = find_engine(spec.binary);
  create_private_dir(spec.log_dir);
  if (!spec.snapshot_dir.empty()) create_private_dir(spec.snapshot_dir);
  fleet_ = std::make_unique<Fleet>(std::move(spec));
  fleet_->start();
}

Supervisor::~Supervisor() = default;

const std::vector<Supervisor::Replica>& Supervisor::replicas() const { return fleet_->replicas(); }

std::uint64_t Supervisor::restarts(std::size_t replica) const { return fleet_->status(replica).restarts; }

std::optional<std::string> Supervisor::failure() const {
  for (std::size_t i = 0; i < replicas().size(); ++i) {
    if (auto status = fleet_->status(i); status.failure) return std::move(status.failure);
  }
  return std::nullopt;
}

std::string Supervisor::identity(std::size_t replica) const { return fleet_->status(replica).identity; }

}  // namespace warmline::workers
