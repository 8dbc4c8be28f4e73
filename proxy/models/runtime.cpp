#include "proxy/models/runtime.hpp"

#include <algorithm>
#include <set>

#include "telemetry/log.hpp"
#include "workers/host/handover.hpp"
#include "workers/launch/engine_command.hpp"

namespace warmline::proxy {
namespace {

router::SavePolicy save_policy(const config::Snapshots& snapshots) {
  return {snapshots.min_tokens, snapshots.mark_gap, snapshots.save_growth, snapshots.save_idle};
}

WorkerFacts facts_of(const Worker& worker, const workers::Engine* engine, const workers::Supervisor::Status& process) {
  const router::Scheduler& scheduler = *worker.endpoint->scheduler;
  const bool is_member = worker.is_member();
  return {.is_up = worker.is_up(),
          .has_engine = engine != nullptr,
          .shows_restarts = engine != nullptr && !engine->profile().process.empty(),
          .may_sleep = worker.may_sleep(),
          .is_starting = worker.is_launched() && !process.is_healthy,
          .cannot_start = process.failure.has_value(),
          .is_drained = !is_member && scheduler.is_drained(worker.index()),
          .announces_leaving = engine != nullptr && engine->is_leaving(),
          .can_give = engine != nullptr && workers::host::can_give(*engine),
          .awaits_idle_work = !is_member && scheduler.has_idle_work_owed_by(worker.index())};
}

}  // namespace

ModelRuntime::ModelRuntime(Commons& commons, const config::Model& wanted)
    : Model(wanted, save_policy(commons.services.settings->snapshots), commons.catalog, commons.services.store),
      commons_(commons),
      services_(commons.services) {}

void ModelRuntime::change(const std::function<void()>& event) {
  const std::scoped_lock lock(loop_mutex_);
  if (event) event();
  step();
}

void ModelRuntime::change(const Worker& worker, const std::function<void(WorkerLife&)>& event) {
  change([&] {
    if (worker.status().membership != Membership::removed) event(loop_.workers.at(worker.index()));
  });
}

void ModelRuntime::step() {
  // Holds are counted only once no more can be given, or a model might be drained under a request that it just took.
  if (loop_.load.state().phase != LoadPhase::loaded) scheduler->set_loaded(false);
  if (is_halted_) scheduler->end_load_waits(no_worker());
  if (is_running_) {
    for (const Effect& effect : loop_.step(gather_facts(), *services_.settings, steady_now())) perform(effect);
  }
  publish();
}

ModelLoop::Facts ModelRuntime::gather_facts() const {
  const config::Config& settings_now = *services_.settings;
  const std::optional<config::Launch>& launch = launching_.launch;
  ModelLoop::Facts facts{.load = {.is_launched = launch && !is_gone(),
                                  .is_kept = launch && workers::is_kept(*launch, settings_now),
                                  .demand = scheduler->demand(),
                                  .engines_are_drained = true}};
  LoadFacts& load = facts.load;
  if (launch) {
    load.group = workers::group_of(*launch, launching_.facts.kind);
    load.idle_unload = launch->stay.idle_unload.value_or(settings_now.loading ? settings_now.loading->idle_unload
                                                                              : config::Duration());
  }
  if (launching_.supervisor) load.failure = launching_.supervisor->failure();
  if (settings_now.loading) load.timeout = settings_now.loading->timeout;
  std::set<Key> identities;
  bool is_hashing = false;
  const Workers members = workers();
  for (const SharedWorker& worker : *members) {
    const std::shared_ptr<const workers::Engine> engine = worker->engine();
    const WorkerFacts& its = facts.workers[worker->index()] =
        facts_of(*worker, engine.get(), worker->endpoint->launched.status());
    if (engine && engine->profile().identity) {
      identities.insert(engine->profile().identity);
      is_hashing = is_hashing || !engine->portable_identity();  // its weights may yet prove to be old snapshots'
    }
    if (!worker->is_launched()) continue;
    ++load.engines;
    load.engines_are_drained = load.engines_are_drained && its.is_drained;
    if (its.is_starting) continue;
    load.some_engine_runs = true;
    load.some_engine_serves = load.some_engine_serves || its.is_up || worker->status().is_asleep;
    if (!its.is_up) load.trouble = worker->endpoint->trouble();
  }
  for (const Key identity : is_hashing ? std::set<Key>() : identities) facts.identities += identity;
  return facts;
}

void ModelRuntime::publish() {
  const Workers members = workers();
  for (const SharedWorker& worker : *members) worker->publish(loop_.workers.at(worker->index()));
  const Seconds now = steady_now();
  const LoadLife& load = loop_.load;
  const ModelState state = load.shown_state(now);
  scheduler->set_loaded(load.state().phase == LoadPhase::loaded);
  std::uint64_t spilled_bytes = 0;
  for (const SharedWorker& worker : *members) spilled_bytes += worker->endpoint->launched.status().spilled_bytes;
  set_residence({.state = state == ModelState::loading && progress_ < 1 ? ModelState::downloading : state,
                 .loads_on_demand = load.loads_on_demand(now),
                 .has_place = load.has_place(),
                 .facts = launching_.facts,
                 .failure = load.failure(),
                 .progress = progress_,
                 .group = load.state().group,
                 .devices = launching_.supervisor ? workers::gpus_in_use(launching_.spec) : std::vector<std::string>(),
                 .spilled_bytes = spilled_bytes});
}

void ModelRuntime::post(std::function<void()> job) {
  services_.pool.post([kept_alive = shared_from_this(), job = std::move(job)] { job(); });
}

void ModelRuntime::tick() {
  change([this] { is_running_ = !is_halted_; });
  // A request that waits for a busy worker loses patience as time passes.
  constexpr Seconds review_interval{0.25};
  if (const Seconds now = steady_now(); now - last_review_ >= review_interval) {
    last_review_ = now;
    scheduler->review_queue();
  }
  start_upkeep(false);
  if (std::function<void()> work = scheduler->next_idle_work()) post(std::move(work));
}

void ModelRuntime::halt() {
  const std::scoped_lock lock(loop_mutex_);
  is_halted_ = cancels_planning_ = true;
  is_running_ = false;
  checks_answered_.notify_all();
}

void ModelRuntime::start_upkeep(bool leaving) const {
  for (const router::SharedLease& lease : scheduler->upkeep(leaving)) {
    if (const SharedWorker worker = worker_at(lease->grant.worker))
      services_.pool.post([engine = worker->engine(), lease] { engine->do_upkeep(*lease); });
  }
}

SharedWorker ModelRuntime::add_worker(std::string worker_name, const config::WorkerConfig& wanted,
                                      workers::Launched launched) {
  const std::uint64_t id = Digest(services_.hasher).add(name()).add(worker_name).key().low;
  auto worker = std::make_shared<Worker>(std::make_shared<workers::Endpoint>(
      scheduler, id, std::move(worker_name), settings, wanted, std::move(launched), commons_.servers.at(wanted.url)));
  change([&] {
    loop_.workers.emplace(worker->index(), WorkerLife(worker->index(), worker->is_launched()));
    add(worker);
  });
  return worker;
}

SharedWorker ModelRuntime::attach(const config::WorkerConfig& wanted) {
  SharedWorker staying;
  change([&] {
    const Workers members = workers();
    for (const SharedWorker& known : *members) {
      if (known->status().membership == Membership::leaving && known->endpoint->config == wanted) staying = known;
    }
    if (staying) set_membership(*staying, Membership::member, false);
  });
  return staying ? staying : add_worker(wanted.url.authority() + wanted.url.base_path, wanted, {});
}

void ModelRuntime::set_membership(const Worker& worker, Membership membership, bool hands_over) {
  WorkerLife& life = loop_.workers.at(worker.index());
  const SharedWorker changed = worker_at(worker.index());
  if (worker.is_member()) changed->handover.conversations = changed->handover.handed_over = 0;
  life.set_membership(membership, hands_over && worker.engine());
  changed->publish(life);
  worker.endpoint->set_draining(membership != Membership::member);
}

void ModelRuntime::drain(const Worker& worker) { begin_drain(worker, true); }
void ModelRuntime::stop_using(const Worker& worker) { begin_drain(worker, false); }

void ModelRuntime::begin_drain(const Worker& worker, bool hands_over) {
  change(worker, [&](WorkerLife& /*life*/) {
    if (!worker.is_member()) return;
    set_membership(worker, Membership::draining, hands_over);
    log::info("worker {} is draining", worker.name());
  });
}

void ModelRuntime::resume(const Worker& worker) {
  change(worker, [&](WorkerLife& /*life*/) {
    if (worker.is_member() || (worker.is_launched() && !launching_.supervisor)) return;
    set_membership(worker, Membership::member, false);
    log::info("worker {} is resumed, and gets requests again", worker.name());
  });
}

void ModelRuntime::remove(const Worker& worker) {
  if (worker.is_launched()) {
    throw Error(409, "worker_is_launched",
                "warmline launched " + worker.name() + ": drain it, unload its model, or lower launch.replicas");
  }
  change(worker, [&](WorkerLife& /*life*/) { set_membership(worker, Membership::leaving, true); });
}

void ModelRuntime::check(const Worker& worker) {
  std::uint64_t number = 0;
  change(worker, [&](WorkerLife& life) { number = life.want_check(); });
  std::unique_lock lock(loop_mutex_);
  checks_answered_.wait(lock, [&] {
    return !is_running_ || worker.status().membership == Membership::removed ||
           loop_.workers.at(worker.index()).has_answered(number);
  });
}

void ModelRuntime::blame(const Worker& worker, std::string_view error_code) {
  change(worker, [&](WorkerLife& life) { life.request_failed(error_code); });
}

void ModelRuntime::note_answer(const Worker& worker) {
  if (worker.status().has_failures) change(worker, &WorkerLife::request_answered);
}

// The server may unload the model again for another's request, before the probe is over.
void ModelRuntime::wake(const Cancelled& cancelled) {
  constexpr int most_tries = 8;
  const Workers members = workers();
  for (int tries = 0; tries < most_tries; ++tries) {
    for (const SharedWorker& worker : *members) {
      if (worker->may_sleep()) check(*worker);
    }
    const auto sleeper = std::ranges::find_if(*members, &Worker::can_wake);
    if (sleeper == members->end() || std::ranges::any_of(*members, &Worker::takes_turns)) return;
    workers::wake(services_, *(*sleeper)->endpoint, cancelled);
  }
}

void ModelRuntime::require_launched() const {
  if (config().launch) return;
  throw Error(409, "model_is_not_launched", "warmline does not launch this model, so it cannot load or unload it");
}

void ModelRuntime::load() {
  require_launched();
  change([this] { loop_.load.order_load(steady_now()); });
}

void ModelRuntime::unload() {
  require_launched();
  change([this] { loop_.load.order_unload(); });
}

LoadState ModelRuntime::load_state() const {
  const std::scoped_lock lock(loop_mutex_);
  return loop_.load.state();
}

void ModelRuntime::place(std::size_t first_device) {
  change([&] { loop_.load.place(first_device, steady_now()); });
}

void ModelRuntime::give_way() {
  change([this] { loop_.load.give_way(); });
}

void ModelRuntime::reconfigure() {
  const std::optional<config::Launch>& wanted = config().launch;
  const std::filesystem::path& binary = services_.settings->engine.binary;
  const workers::ModelFacts facts =
      wanted ? workers::facts_of(*services_.settings, name(), *wanted) : workers::ModelFacts();
  change([&] {
    if (wanted && launching_.launch) launching_.launch->stay = wanted->stay;
    const bool has_new_engine =
        wanted && wanted->binary.empty() && wanted->command.empty() && launching_.binary != binary;
    if (launching_.launch == wanted && !has_new_engine) return;
    std::tie(launching_.launch, launching_.binary, launching_.facts) = std::tie(wanted, binary, facts);
    loop_.load.launch_changed();
  });
}

}  // namespace warmline::proxy
