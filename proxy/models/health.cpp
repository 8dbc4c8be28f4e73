#include "proxy/models/health.hpp"

#include <algorithm>

#include "base/clock.hpp"
#include "telemetry/log.hpp"
#include "telemetry/metric_names.hpp"

namespace warmline::proxy {
namespace {

using workers::Status;

// A busy engine may miss one check.
constexpr int tolerated_failures = 1;

Status status_of(const Worker& worker, workers::Engine& engine) {
  Status status = Status::replaced;
  const std::optional<Error> refusal = workers::if_declined([&] { status = engine.check(); });
  // Another kind of engine may have taken the address while it was down.
  if (refusal && worker.is_up()) throw Error(*refusal);
  // Where restarts do not show, any time down may have been one.
  return status == Status::serving && !worker.is_up() && engine.profile().process.empty() ? Status::replaced : status;
}

void warn_of_shortcomings(const Model& model, Worker& worker, const workers::Engine& engine) {
  std::string notes = engine.shortcomings();
  const workers::Profile& profile = engine.profile();
  if (profile.pages && model.settings->tuning->paging.enabled)
    notes += " It pages prompts itself, so warmline pages none for this model.";
  if (std::exchange(worker.checks.shortcomings, notes) != notes && !notes.empty())
    log::warn("worker {}:{}", worker.name(), notes);
}

void note_failure(const Model& model, Worker& worker, const std::string& cause, bool certain) {
  const int failures = ++worker.checks.failures;
  worker.is_asleep = false;
  if (failures > tolerated_failures || certain || !worker.is_up()) worker.endpoint->mark_down(cause);
  const std::shared_ptr<const workers::Engine> engine = worker.engine();
  const bool hangs = failures > tolerated_failures + 1 && engine && engine->profile().answers_while_busy;
  if (hangs && model.has_substitute(worker)) ++worker.endpoint->stalls;
  // A launched engine is silent while it loads, and its supervisor reports a failure to start.
  if (worker.endpoint->launched.status().failure) worker.checked = true;
  if (!worker.is_launched() && !worker.checked.exchange(true)) log::warn("worker {} is down: {}", worker.name(), cause);
}

}  // namespace

void Health::check(Model& model, Worker& worker) const {
  const std::uint64_t begun = worker.checks.begun;
  const std::scoped_lock lock(worker.checks.mutex);
  if (worker.checks.begun != begun) return;
  ++worker.checks.begun;
  try {
    ask(model, worker);
    worker.checks.failures = 0;
    worker.is_asleep = false;
    worker.checked = true;
  } catch (const Error& error) {
    if (error.fault() == Fault::changed) {
      worker.is_asleep = worker.checked = true;
      worker.endpoint->mark_down(error.what(), log::Level::info);
    }
    const bool certain = error.fault() == Fault::unreachable || error.fault() == Fault::died;
    if (error.blame() == Blame::worker) note_failure(model, worker, error.what(), certain);
  } catch (const std::exception& error) {
    note_failure(model, worker, error.what(), false);
  }
  worker.restarting = false;
}

void Health::ask(Model& model, Worker& worker) const {
  const std::shared_ptr<workers::Engine> engine = worker.engine();
  if (!engine) return probe(model, worker, false);
  workers::Endpoint& endpoint = *worker.endpoint;
  const Status status = status_of(worker, *engine);
  if (status == Status::unavailable) return endpoint.mark_down("it is shutting down, or none of its workers is up");
  if (!worker.is_up() && worker.ejection.holds(unix_now()) && model.has_substitute(worker)) return;
  if (status == Status::replaced) {
    worker.restarting = true;
    const bool is_routine = !endpoint.waking_route().empty();
    endpoint.mark_down("its engine has restarted", is_routine ? log::Level::info : log::Level::warn);
    probe(model, worker, !is_routine);
  } else if (!worker.is_up()) {
    endpoint.mark_up();
    log::info("worker {} is up again", worker.name());
  } else if (status == Status::outdated) {
    worker.restarting = true;
    if (endpoint.withdraw_if_idle()) probe(model, worker, false);
  } else {
    warn_of_shortcomings(model, worker, *engine);
  }
}

void Health::probe(Model& model, Worker& worker, bool has_restarted) const {
  const std::shared_ptr<workers::Engine> engine = workers::probe_engine(services_, worker.endpoint);
  if (has_restarted) ++worker.restarts;
  worker.set_engine(engine);
  model.update_abilities();
  engine->start();
  log::info("worker {} is up: {}, {}", worker.name(), engine->profile().engine, engine->profile().summary);
  warn_of_shortcomings(model, worker, *engine);
}

bool Health::may_sleep(const Model& model) {
  return std::ranges::any_of(*model.workers(), [](const SharedWorker& worker) { return worker->may_sleep(); });
}

// The server may unload the model again for another's request, before the probe is over.
void Health::wake(Model& model, const workers::Cancelled& cancelled) const {
  constexpr int most_tries = 8;
  const Model::Workers members = model.workers();
  for (int tries = 0; tries < most_tries; ++tries) {
    for (const SharedWorker& worker : *members) {
      if (worker->may_sleep()) check(model, *worker);
    }
    const auto sleeper = std::ranges::find_if(*members, &Worker::can_wake);
    if (sleeper == members->end() || std::ranges::any_of(*members, &Worker::takes_turns)) return;
    workers::wake(services_, *(*sleeper)->endpoint, cancelled);
  }
}

void Health::blame(const Model& model, Worker& worker, std::string_view error_code) const {
  const config::Config& config = *services_.settings;
  const std::size_t failures = worker.ejection.note_failure();
  const std::size_t limit = config.limits.worker_failures;
  if (limit == 0 || failures < limit || !worker.is_up() || !model.has_substitute(worker)) return;
  const Seconds time = worker.ejection.begin(unix_now(), config.timeouts.ejection);
  ++worker.ejections;
  worker.endpoint->mark_down(fmt::format("it is ejected for {:g} s, after failing {} requests in a row ({})",
                                         time.count(), failures, error_code));
}

}  // namespace warmline::proxy
