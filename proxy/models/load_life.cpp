#include "proxy/models/load_life.hpp"

#include <algorithm>
#include <utility>

namespace warmline::proxy {
namespace {

// A model that has failed is left alone for a while, so that it does not keep pushing others out.
constexpr Seconds first_retry_delay{5};
constexpr Seconds longest_retry_delay{60};
constexpr Seconds probe_patience{60};  // for an engine that calls itself healthy, and fails its probe

}  // namespace

void LoadLife::order_load(Seconds now) {
  ordered_ = state_.last_used = now;
  is_parked_ = false;
  retry_at_ = {};
  failure_.clear();
}

void LoadLife::order_unload() {
  close();
  is_parked_ = true;
}

void LoadLife::place(std::size_t first_device, Seconds now) {
  if (!state_.can_load) return;
  has_plan_ = state_.can_load = false;
  state_.footprint.first_device = first_device;
  state_.phase = LoadPhase::loading;
  began_ = now;
  running_since_.reset();
}

void LoadLife::launch_changed() {
  close();
  failure_.clear();
  retry_at_ = retry_delay_ = {};
  state_.footprint.first_device = 0;
}

// It finishes its turns first.
void LoadLife::close() {
  has_plan_ = state_.can_load = false;
  ordered_.reset();
  job_is_void_ = true;
  if (state_.phase != LoadPhase::unloaded) state_.phase = LoadPhase::unloading;
}

void LoadLife::planned(const Footprint& footprint, const std::string& cause) {
  job_.reset();
  if (job_is_void_) return;
  job_failure_ = cause;
  has_plan_ = cause.empty();
  const std::size_t former_device = state_.footprint.first_device;
  state_.footprint = footprint;
  state_.footprint.first_device = former_device;
}

void LoadLife::files_compared(bool have_changed) {
  job_.reset();
  if (have_changed) retry_at_ = {};  // they have been mended, perhaps
  refuses_waiting_ = !have_changed;
}

void LoadLife::engines_started(const std::string& cause) {
  job_.reset();
  if (!job_is_void_) job_failure_ = cause;
}

void LoadLife::begin(Effect::Kind job, Effects& effects) {
  job_ = job;
  job_is_void_ = false;
  effects.push_back({job});
}

void LoadLife::fail(const std::string& cause, Seconds now, Effects& effects) {
  close();
  failure_ = cause;
  retry_delay_ = std::clamp(2 * retry_delay_, first_retry_delay, longest_retry_delay);
  retry_at_ = now + retry_delay_;
  effects.push_back({.kind = Effect::Kind::report_failed, .text = cause});
  refuses_waiting_ = true;
}

void LoadLife::step(const LoadFacts& facts, Seconds now, Effects& effects) {
  facts_ = facts;
  std::optional<Seconds>& waiting_since = facts_.demand.waiting_since;
  if (!facts.is_launched) close();
  if (waiting_since) is_parked_ = false;
  if (!job_failure_.empty()) fail(std::exchange(job_failure_, {}), now, effects);
  if (state_.phase == LoadPhase::loading) step_loading(now, effects);
  if (state_.phase == LoadPhase::loaded && facts.failure) fail(*facts.failure, now, effects);

  const bool refuses = (std::exchange(refuses_waiting_, false) && now < retry_at_) || !facts.is_launched;
  if (waiting_since && (refuses || (state_.phase == LoadPhase::loaded && facts.some_engine_serves))) {
    effects.push_back(refuses ? Effect{.kind = Effect::Kind::refuse_waiting, .text = facts.is_launched ? failure_ : ""}
                              : Effect{Effect::Kind::admit_waiting});
    waiting_since.reset();
    facts_.demand.turns += refuses ? 0 : 1;
  }
  if (state_.phase == LoadPhase::unloading) step_unloading(effects);

  state_.is_kept = facts.is_launched && facts.is_kept;
  state_.group = facts.group;
  state_.idle_unload = facts.idle_unload;
  state_.turns = facts_.demand.turns;
  state_.last_used = std::max(state_.last_used, facts.demand.last_used);
  if (state_.phase == LoadPhase::loaded) ordered_.reset();
  state_.wanted_since = waiting_since ? waiting_since : ordered_;
  if (state_.is_kept && !is_parked_ && state_.phase != LoadPhase::loaded)
    state_.wanted_since = state_.wanted_since.value_or(now);
  if (state_.phase == LoadPhase::unloaded) step_unloaded(now, effects);
  state_.can_load = has_plan_ && !job_ && now >= retry_at_;
}

void LoadLife::step_unloaded(Seconds now, Effects& effects) {
  if (job_ == Effect::Kind::plan_launch && job_is_void_) effects.push_back({Effect::Kind::cancel_planning});
  if (job_) return;
  if (!state_.wanted_since) has_plan_ = false;  // its files may change
  if (now < retry_at_ && facts_.demand.waiting_since) begin(Effect::Kind::compare_files, effects);
  if (now >= retry_at_ && state_.wanted_since && !has_plan_) begin(Effect::Kind::plan_launch, effects);
}

void LoadLife::step_loading(Seconds now, Effects& effects) {
  if (!std::exchange(has_started_, true)) return begin(Effect::Kind::start_engines, effects);
  if (job_) return;
  if (facts_.some_engine_serves) {
    state_.phase = LoadPhase::loaded;
    state_.loaded_at = state_.last_used = now;
    state_.load_time = now - began_;
    failure_.clear();
    retry_delay_ = {};
    return effects.push_back({Effect::Kind::report_loaded});
  }
  if (facts_.some_engine_runs && !running_since_) running_since_ = now;
  if (facts_.failure) return fail(*facts_.failure, now, effects);
  if (facts_.some_engine_runs && now - running_since_.value_or(now) > probe_patience)
    return fail("its engine runs, but fails its probe: " + facts_.trouble, now, effects);
  if (facts_.timeout && now - began_ > *facts_.timeout)
    fail("its engine did not come up within loading.timeout", now, effects);
}

void LoadLife::step_unloading(Effects& effects) {
  if (job_ || facts_.demand.turns > 0) return;
  if (has_started_ && !facts_.engines_are_drained) return effects.push_back({Effect::Kind::drain_engines});
  if (std::exchange(has_started_, false)) return begin(Effect::Kind::stop_engines, effects);
  if (facts_.engines > 0) return;
  state_.phase = LoadPhase::unloaded;
  effects.push_back({Effect::Kind::report_unloaded});
}

ModelState LoadLife::shown_state(Seconds now) const {
  if (state_.phase == LoadPhase::loaded) return facts_.some_engine_serves ? ModelState::loaded : ModelState::loading;
  // A failure shows even while the load is tried again, unless a request waits for that.
  if (!failure_.empty() && (now < retry_at_ || !facts_.demand.waiting_since)) return ModelState::failed;
  if (state_.phase == LoadPhase::unloading) return ModelState::unloading;
  return has_place() || state_.wanted_since ? ModelState::loading : ModelState::unloaded;
}

}  // namespace warmline::proxy
