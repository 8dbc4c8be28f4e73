// How a model's runtime carries out what its loop decides.
#include <algorithm>

#include "proxy/models/runtime.hpp"
#include "telemetry/log.hpp"
#include "telemetry/metric_names.hpp"

namespace warmline::proxy {
namespace {

std::string files_of(const config::Launch& launch) {
  return workers::strict_identity({.binary = launch.binary,
                                   .model = launch.model,
                                   .args = {launch.projector, launch.draft},
                                   .command = launch.command});
}

// Empty unless `work` throws.
std::string failure_of(const std::function<void()>& work) {
  try {
    work();
    return {};
  } catch (const std::exception& error) {
    return error.what();
  }
}

}  // namespace

void ModelRuntime::perform(const Effect& effect) {
  using enum Effect::Kind;
  const Workers members = workers();
  switch (effect.kind) {
    case admit_waiting:
      return scheduler->end_load_waits(std::nullopt);
    case refuse_waiting:
      return scheduler->end_load_waits(effect.text.empty() ? no_worker() : load_error(effect.text));
    case report_loaded:
      services_.metrics.add(metric::model_loads, {name(), "ok"});
      services_.metrics.add(metric::model_load_seconds, {name()}, loop_.load.state().load_time.count());
      return log::info("model {} is loaded, after {:.2f} s", name(), loop_.load.state().load_time.count());
    case report_failed:
      services_.metrics.add(metric::model_loads, {name(), "failed"});
      return log::error("model {} failed to load: {}", name(), effect.text);
    case report_unloaded:
      return log::info("model {} is unloaded", name());
    case cancel_planning:
      cancels_planning_ = true;
      return;
    case drain_engines:
      for (const SharedWorker& worker : *members) {
        if (worker->is_launched() && worker->is_member()) set_membership(*worker, Membership::draining, false);
      }
      return;
    case Effect::Kind::plan_launch:
      cancels_planning_ = false;
      return post([this, launch = launching_.launch.value()] { this->plan_launch(launch); });
    case compare_files:
      return post([this, launch = launching_.launch.value(), before = launching_.files] {
        const bool have_changed = files_of(launch) != before;
        change([&] { loop_.load.files_compared(have_changed); });
      });
    case Effect::Kind::start_engines:
      if (const std::size_t first = loop_.load.state().footprint.first_device; first < launching_.spec.gpus.size())
        std::ranges::rotate(launching_.spec.gpus, launching_.spec.gpus.begin() + static_cast<std::ptrdiff_t>(first));
      return post([this, spec = launching_.spec] { this->start_engines(spec); });
    case Effect::Kind::stop_engines:
      for (auto& entry : loop_.workers) {
        if (entry.second.is_launched()) entry.second.dismiss();
      }
      return post(
          [this, supervisor = std::exchange(launching_.supervisor, nullptr)] { this->stop_engines(supervisor); });
    case redo_snapshots:
      return post([this] { commons_.handovers.redo_snapshots(shared_from_this()); });
    default:
      return perform(effect, worker_at(effect.worker));
  }
}

void ModelRuntime::perform(const Effect& effect, const SharedWorker& worker) {
  using Kind = Effect::Kind;
  workers::Endpoint& endpoint = *worker->endpoint;
  worker->publish(loop_.workers.at(effect.worker));  // before anyone is woken
  switch (effect.kind) {
    case Kind::mark_up:
      endpoint.mark_up();
      return log::info("worker {} is up again", endpoint.name);
    case Kind::mark_down:
      return endpoint.mark_down(effect.text);
    case Kind::mark_resting:
      return endpoint.mark_down(effect.text, log::Level::info);
    case Kind::report_down:
      return log::warn("worker {} is down: {}", endpoint.name, effect.text);
    case Kind::end_calls:
      ++endpoint.outages;
      return;
    case Kind::answer_checks:
      return checks_answered_.notify_all();
    case Kind::remove:
      if (!worker->is_launched()) log::info("worker {} has left", endpoint.name);
      checks_answered_.notify_all();
      loop_.workers.erase(effect.worker);
      erase(*worker);
      endpoint.retire();
      return post([worker] {});  // its engine's destructor may wait for a thread
    case Kind::hand_over:
      return post([this, worker] {
        const std::string failure = failure_of([&] { commons_.handovers.hand_over(shared_from_this(), worker); });
        if (!failure.empty())
          log::warn("worker {} cannot hand its conversations over to other workers: {}", worker->name(), failure);
        change(*worker, &WorkerLife::handed_over);
      });
    case Kind::recover:
      return post([this, worker] { commons_.handovers.recover(shared_from_this(), worker); });
    case Kind::welcome:
      return post([this, worker] { commons_.handovers.welcome(shared_from_this(), worker); });
    default:
      return post([this, worker, how = effect.kind] { run_check(worker, how); });
  }
}

void ModelRuntime::run_check(const SharedWorker& worker, Effect::Kind how) {
  Checkup checkup;
  if (how == Effect::Kind::check) {
    checkup = worker->check();
  } else if (how == Effect::Kind::probe || worker->endpoint->withdraw_if_idle()) {
    checkup = worker->probe(services_, [this] { update_abilities(); });
  }
  change(*worker, [&](WorkerLife& life) { life.checked(std::move(checkup)); });
}

void ModelRuntime::plan_launch(const config::Launch& launch) {
  const auto goes_on = [this](double share) {
    progress_ = share;
    return !cancels_planning_;
  };
  workers::LaunchPlan plan;
  const std::string cause = failure_of(
      [&] { on_own_thread([&] { plan = commons_.launcher.plan(*services_.settings, name(), launch, goes_on); }); });
  std::string files = files_of(launch);
  const Footprint footprint{plan.devices, plan.replica_bytes, launch.replicas, plan.spec.cards};
  progress_ = 1;
  change([&] {
    if (cause.empty() && launching_.launch == launch) launching_.facts = plan.facts;
    launching_.spec = std::move(plan.spec);
    launching_.files = std::move(files);
    loop_.load.planned(footprint, cause);
  });
}

void ModelRuntime::start_engines(workers::LaunchSpec spec) {
  const char* engine = spec.command.empty() ? workers::launched_engine : config::detect_engine;
  std::shared_ptr<workers::Supervisor> supervisor;
  const std::string cause = failure_of([&] {
    supervisor = std::make_shared<workers::Supervisor>(std::move(spec));
    for (std::size_t i = 0; i < supervisor->replicas().size(); ++i) {
      const workers::Supervisor::Replica& replica = supervisor->replicas()[i];
      add_worker(replica.name, {config::Url{{"127.0.0.1", replica.port}}, engine, replica.api_key}, {supervisor, i});
    }
  });
  change([&] {
    launching_.supervisor = supervisor;
    loop_.load.engines_started(cause);
  });
}

void ModelRuntime::stop_engines(const std::shared_ptr<workers::Supervisor>& supervisor) {
  if (supervisor) on_own_thread([&] { supervisor->stop(); });
  change([this] {
    const Workers members = workers();
    for (const SharedWorker& worker : *members) {
      if (worker->is_launched()) set_membership(*worker, Membership::leaving, false);
    }
    loop_.load.engines_stopped();
  });
}

}  // namespace warmline::proxy
