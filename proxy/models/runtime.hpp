// A model together with the loop that runs it. It feeds the loop events and facts, and carries out the effects.
#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "proxy/models/model.hpp"
#include "proxy/models/model_loop.hpp"

namespace warmline::proxy {

class ModelRuntime;
using SharedModel = std::shared_ptr<ModelRuntime>;

// How conversations are kept warm through changes of the workers. Each runs as a job.
struct Handovers {
  // Moves a leaving worker's conversations, or queues their prefills.
  std::function<void(const SharedModel&, const SharedWorker&)> hand_over;
  // Gives a new engine the system prompts that are common.
  std::function<void(const SharedModel&, const SharedWorker&)> welcome;
  // Gives the active conversations of a worker that was lost a new home.
  std::function<void(const SharedModel&, const SharedWorker&)> recover;
  // Queues prefills for the snapshots that no engine can restore any more.
  std::function<void(const SharedModel&)> redo_snapshots;
};

// What all models have in common. It outlives them.
struct Commons {
  const workers::Services& services;
  router::Catalog& catalog;
  workers::Servers servers;
  workers::Launcher launcher;
  Handovers handovers;
};

// The loop takes a step after each event and on each tick, under a lock that is held over no I/O but the log's. What
// takes time runs as a job, whose end is the next event. Thread-safe.
class ModelRuntime final : public Model, public std::enable_shared_from_this<ModelRuntime> {
 public:
  // It has no workers yet, and does nothing before its first tick.
  ModelRuntime(Commons& commons, const config::Model& wanted);

  // To be called every few tens of milliseconds, by one thread.
  void tick();
  // Takes in how the config launches it now. It reads files.
  void reconfigure();
  // No job starts after this, and no request waits for a load.
  void halt();
  // Starts the saves and settles that are due. With `leaving`, every frontier is due.
  void start_upkeep(bool leaving) const;

  // It gets turns once it has been probed. One that is leaving with these settings stays instead. Throws as Endpoint's
  // constructor does.
  SharedWorker attach(const config::WorkerConfig& wanted);
  // These four return at once. A draining worker finishes its turns and saves its frontiers.
  void drain(const Worker& worker);
  void resume(const Worker& worker);
  // As drain, for a worker whose conversations another replica hands over.
  void stop_using(const Worker& worker);
  // Drains it first. Throws Error (409) for a launched engine.
  void remove(const Worker& worker);

  // Waits for a check of the worker that begins after now.
  void check(const Worker& worker);
  // Counts a failed request against a worker, which is ejected after a few.
  void blame(const Worker& worker, std::string_view error_code);
  void note_answer(const Worker& worker);
  // For servers that load and unload models by themselves: has one load this model, unless one has. Waits, and throws
  // Error.
  void wake(const Cancelled& cancelled);

  // An operator's orders, which return at once. They throw Error (409) for a model that is not launched.
  void load();
  void unload();
  // A request has begun to wait for the load.
  void note_demand() { change(nullptr); }
  // For the plan for devices.
  [[nodiscard]] LoadState load_state() const;
  void place(std::size_t first_device);
  void give_way();

 private:
  // What the latest load is made from.
  struct Launching {
    std::optional<config::Launch> launch;
    std::filesystem::path binary;  // the config's
    workers::ModelFacts facts;
    workers::LaunchSpec spec;
    std::string files;  // as they were when it was planned
    std::shared_ptr<workers::Supervisor> supervisor;
  };

  // Runs `event` under the lock, and takes a step.
  void change(const std::function<void()>& event);
  // The same, unless the worker has been removed.
  void change(const Worker& worker, const std::function<void(WorkerLife&)>& event);
  void begin_drain(const Worker& worker, bool hands_over);
  void require_launched() const;
  SharedWorker add_worker(std::string worker_name, const config::WorkerConfig& wanted, workers::Launched launched);

  // These need the lock.
  void step();
  [[nodiscard]] ModelLoop::Facts gather_facts() const;
  void perform(const Effect& effect);
  void perform(const Effect& effect, const SharedWorker& worker);
  void publish();
  void set_membership(const Worker& worker, Membership membership, bool hands_over);
  void post(std::function<void()> job);

  // These are jobs.
  void run_check(const SharedWorker& worker, Effect::Kind how);
  void plan_launch(const config::Launch& launch);
  void start_engines(workers::LaunchSpec spec);
  void stop_engines(const std::shared_ptr<workers::Supervisor>& supervisor);

  Commons& commons_;
  const workers::Services& services_;
  Seconds last_review_{};  // of the queue
  std::atomic<bool> cancels_planning_ = false;
  std::atomic<double> progress_ = 1;  // of its download

  mutable std::mutex loop_mutex_;
  ModelLoop loop_;
  bool is_running_ = false;
  bool is_halted_ = false;
  Launching launching_;
  Condition checks_answered_;
};

}  // namespace warmline::proxy
