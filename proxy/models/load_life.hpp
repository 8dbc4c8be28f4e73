// A launched model's part of its loop: from wanted to loaded, and back. No I/O.
#pragma once

#include "proxy/models/effect.hpp"
#include "proxy/models/loading_plan.hpp"
#include "router/queue/scheduler.hpp"

namespace warmline::proxy {

enum class ModelState : std::uint8_t { loaded, unloaded, downloading, loading, unloading, failed, down };

// What is true of a model's launched engines at one moment.
struct LoadFacts {
  bool is_launched = false;  // by the config, and the model is not gone
  bool is_kept = false;      // it is to be loaded whether requests come or not
  std::string group;
  Seconds idle_unload{};  // 0: never
  router::Demand demand;
  std::size_t engines = 0;
  bool some_engine_runs = false;    // its process answers
  bool some_engine_serves = false;  // it has passed its probe
  bool engines_are_drained = false;
  std::optional<std::string> failure;  // why none of them can start
  std::string trouble;                 // why one that runs does not serve
  std::optional<Seconds> timeout;      // of a load
};

class LoadLife {
 public:
  // An operator's orders.
  void order_load(Seconds now);
  void order_unload();
  // The orders of the plan for devices.
  void place(std::size_t first_device, Seconds now);
  void give_way() { close(); }
  // The config launches it otherwise now.
  void launch_changed();
  // The ends of its jobs. `cause` is empty unless the job failed.
  void planned(const Footprint& footprint, const std::string& cause);
  void files_compared(bool have_changed);
  void engines_started(const std::string& cause);
  void engines_stopped() { job_.reset(); }

  void step(const LoadFacts& facts, Seconds now, Effects& effects);

  [[nodiscard]] const LoadState& state() const { return state_; }
  [[nodiscard]] ModelState shown_state(Seconds now) const;
  // Of its latest load.
  [[nodiscard]] const std::string& failure() const { return failure_; }
  // A request would have it loaded.
  [[nodiscard]] bool loads_on_demand(Seconds now) const {
    return facts_.is_launched && (!state_.is_kept || is_parked_) && now >= retry_at_;
  }
  // It has engines, or a job that concerns them.
  [[nodiscard]] bool has_place() const { return state_.phase != LoadPhase::unloaded || job_; }

 private:
  void close();
  void fail(const std::string& cause, Seconds now, Effects& effects);
  void step_unloaded(Seconds now, Effects& effects);
  void step_loading(Seconds now, Effects& effects);
  void step_unloading(Effects& effects);
  void begin(Effect::Kind job, Effects& effects);

  LoadState state_;
  LoadFacts facts_;                 // as of the last step
  std::optional<Seconds> ordered_;  // when an operator asked for it
  bool is_parked_ = false;          // an operator has unloaded it

  std::optional<Effect::Kind> job_;
  bool job_is_void_ = false;  // the launch that it was for is wanted no more
  std::string job_failure_;
  bool has_plan_ = false;
  bool has_started_ = false;  // its engines, and not stopped them
  bool refuses_waiting_ = false;
  Seconds began_{};
  std::optional<Seconds> running_since_;  // an engine, without serving

  std::string failure_;
  Seconds retry_at_{};
  Seconds retry_delay_{};
};

}  // namespace warmline::proxy
