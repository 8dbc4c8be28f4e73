#include "proxy/models/loader.hpp"

#include <algorithm>

#include "base/clock.hpp"
#include "telemetry/log.hpp"
#include "telemetry/metric_names.hpp"

namespace warmline::proxy {
namespace {

// A model that has failed is left alone for a while, so that it does not keep pushing others out.
constexpr Seconds first_retry_delay{5};
constexpr Seconds longest_retry_delay{60};

std::string files_of(const config::Launch& launch) {
  return workers::strict_identity(
      {.binary = launch.binary, .model = launch.model, .args = {launch.projector}, .command = launch.command});
}

}  // namespace

struct Loader::Entry {
  SharedModel model;
  std::optional<config::Launch> launch;  // none: it is launched no more
  std::filesystem::path binary;          // the config's
  LoadState state;
  std::vector<Claim*> waiting;
  std::optional<Seconds> ordered;  // when an operator asked for it
  bool is_parked = false;          // an operator has unloaded it

  // Its latest load.
  std::optional<workers::LaunchPlan> plan;
  std::shared_ptr<workers::Supervisor> supervisor;
  bool has_job = false;
  std::atomic<bool> cancels = false;  // the job, which then changes nothing
  std::atomic<double> progress = 1;   // of its download
  Seconds began{};

  std::optional<workers::ModelFacts> facts;
  std::string failure;
  std::string failed_files;  // as they were then
  Seconds retry_at{};
  Seconds retry_delay{};

  [[nodiscard]] bool serves() const {
    const auto answers = [](const SharedWorker& w) { return w->is_launched() && (w->is_up() || w->is_asleep); };
    return state.phase == LoadPhase::loaded && std::ranges::any_of(*model->workers(), answers);
  }

  // It finishes its turns first.
  void close() {
    plan.reset();
    ordered.reset();
    cancels = true;
    if (state.phase != LoadPhase::unloaded) state.phase = LoadPhase::unloading;
  }
};

Loader::Claim::Claim(Loader& loader, std::shared_ptr<Entry> entry, std::function<void()> decided)
    : loader_(loader), entry_(std::move(entry)), decided_(std::move(decided)), since_(steady_now()) {}

Loader::Claim::~Claim() {
  const std::scoped_lock lock(loader_.mutex_);
  std::erase(entry_->waiting, this);
  if (!is_granted_) return;
  entry_->state.last_used = steady_now();
  if (--entry_->state.turns == 0) loader_.review();
}

Loader::~Loader() {
  halt();
  steps_.pool.wind_down();
}

void Loader::halt() {
  const std::scoped_lock lock(mutex_);
  halted_ = true;
}

Loader::SharedEntry Loader::entry_of(const SharedModel& model) {
  const auto found = std::ranges::find(entries_, model, [](const SharedEntry& entry) { return entry->model; });
  if (found != entries_.end()) return *found;
  const SharedEntry entry = entries_.emplace_back(std::make_shared<Entry>());
  entry->model = model;
  return entry;
}

std::unique_ptr<Loader::Claim> Loader::claim(const SharedModel& model, std::string_view tenant,
                                             std::function<void()> decided) {
  if (!model->config().launch) return nullptr;
  std::unique_ptr<Claim> claim;  // outlives the lock
  const std::scoped_lock lock(mutex_);
  const SharedEntry entry = entry_of(model);
  const auto stands_in = [](const SharedWorker& worker) { return !worker->is_launched() && worker->takes_turns(); };
  const bool serves = entry->serves();
  if (!serves && std::ranges::any_of(*model->workers(), stands_in)) return nullptr;
  std::size_t waiting = 0;
  std::size_t own = 0;
  for (const SharedEntry& each : entries_) {
    waiting += each->waiting.size();
    own += static_cast<std::size_t>(std::ranges::count(each->waiting, tenant, &Claim::tenant_));
  }
  if (!serves && waiting > 0 && queue_limit(*settings_).is_reached(waiting, own))
    throw Error(429, "queue_full", "the model is not loaded, and the queue is full");
  claim = std::make_unique<Claim>(*this, entry, std::move(decided));
  claim->tenant_ = tenant;
  entry->waiting.push_back(claim.get());
  entry->is_parked = false;
  serves ? answer(*entry, std::nullopt) : review();
  return claim;
}

void Loader::answer(Entry& entry, const std::optional<Error>& refusal) {
  for (Claim* claim : std::exchange(entry.waiting, {})) {
    claim->refusal_ = refusal;
    claim->is_granted_ = !refusal;
    if (!refusal) ++entry.state.turns;
    claim->is_waiting_ = false;
    claim->decided_();
  }
}

Loader::SharedEntry Loader::launched_entry(const SharedModel& model) {
  if (!model->config().launch)
    throw Error(409, "model_is_not_launched", "warmline does not launch this model, so it cannot load or unload it");
  return entry_of(model);
}

void Loader::load(const SharedModel& model) {
  const std::scoped_lock lock(mutex_);
  const SharedEntry entry = launched_entry(model);
  entry->ordered = entry->state.last_used = steady_now();
  entry->is_parked = false;
  entry->retry_at = {};
  entry->failure.clear();
  review();
}

void Loader::unload(const SharedModel& model) {
  const std::scoped_lock lock(mutex_);
  const SharedEntry entry = launched_entry(model);
  entry->close();
  entry->is_parked = true;
  review();
}

void Loader::tick() {
  const std::scoped_lock one_at_a_time(ticking_);
  for (const SharedModel& model : steps_.fleet.models()) {
    const std::optional<config::Launch>& launch = model->config().launch;
    if (!launch) continue;
    std::unique_lock lock(mutex_);
    const SharedEntry entry = entry_of(model);
    update(*entry, steady_now());
    const bool is_described = entry->facts.has_value();
    const bool is_refusing = !entry->waiting.empty() && steady_now() < entry->retry_at;
    lock.unlock();
    const auto facts = is_described ? std::nullopt : std::optional(workers::facts_of(*launch));
    const std::string files = is_refusing ? files_of(*launch) : "";
    lock.lock();
    if (facts && entry->launch == launch && !entry->facts) entry->facts = facts;
    if (!is_refusing || steady_now() >= entry->retry_at) continue;
    if (files != entry->failed_files) {
      entry->retry_at = {};  // they have been mended, perhaps
    } else {
      answer(*entry, model->load_error(entry->failure));
    }
  }
  const std::scoped_lock lock(mutex_);
  review();
}

// Takes in what has happened to the model since.
void Loader::update(Entry& entry, Seconds now) {
  const config::Config& config = *settings_;
  LoadState& state = entry.state;
  const std::optional<config::Launch> none;
  const std::optional<config::Launch>& wanted = entry.model->is_gone() ? none : entry.model->config().launch;
  if (wanted && entry.launch) entry.launch->keep_loaded = wanted->keep_loaded;
  const bool has_new_engine =
      wanted && wanted->binary.empty() && wanted->command.empty() && entry.binary != config.engine.binary;
  if (entry.launch != wanted || has_new_engine) {
    entry.close();
    entry.launch = wanted;
    entry.binary = config.engine.binary;
    entry.facts.reset();
    entry.failure.clear();
    entry.retry_at = entry.retry_delay = {};
    state.footprint.first_device = 0;
  }
  if (!entry.launch) answer(entry, no_worker());
  if (entry.serves()) answer(entry, std::nullopt);
  if (state.phase == LoadPhase::loaded) {
    entry.ordered.reset();
    if (const auto cause = entry.supervisor->failure()) fail(entry, *cause);
  }
  if (state.phase == LoadPhase::loading && config.loading && now - entry.began > config.loading->timeout)
    fail(entry, "its engine did not come up within loading.timeout");

  state.is_kept = entry.launch && (!config.loading || entry.launch->keep_loaded);
  state.wanted_since = entry.waiting.empty() ? entry.ordered : entry.waiting.front()->since_;
  if (state.is_kept && !entry.is_parked && state.phase != LoadPhase::loaded)
    state.wanted_since = state.wanted_since.value_or(now);
  // A namesake that a reload has removed still has its workers' names.
  const auto is_in_the_way = [&](const SharedEntry& other) {
    return other->state.phase != LoadPhase::unloaded && other->model->name() == entry.model->name();
  };
  state.can_load = entry.plan && now >= entry.retry_at && std::ranges::none_of(entries_, is_in_the_way);
}

void Loader::review() {
  if (halted_) return;
  const Seconds now = steady_now();
  std::vector<LoadState> states;
  for (const SharedEntry& entry : entries_) {
    update(*entry, now);
    states.push_back(entry->state);
  }
  const LoadingPlan plan = plan_loading(std::move(states), settings_->loading, now);
  for (const std::size_t model : plan.unload) entries_[model]->close();
  for (const auto& [model, first_device] : plan.load) start(entries_[model], first_device);
  for (const SharedEntry& entry : entries_) {
    advance(entry);
    publish(*entry);
  }
  std::erase_if(entries_, [](const SharedEntry& entry) {
    return !entry->launch && !entry->has_job && entry->state.phase == LoadPhase::unloaded;
  });
}

// Starts the steps that need no place: working out a launch, and stopping.
void Loader::advance(const SharedEntry& entry) {
  LoadState& state = entry->state;
  if (entry->has_job) return;
  if (state.phase == LoadPhase::unloaded && !state.wanted_since) entry->plan.reset();  // its files may change
  const bool is_due = entry->launch && state.wanted_since && !entry->plan && steady_now() >= entry->retry_at;
  const bool prepares = state.phase == LoadPhase::unloaded && is_due;
  if (!prepares && (state.phase != LoadPhase::unloading || state.turns > 0)) return;
  entry->has_job = true;
  entry->cancels = false;
  if (prepares) return steps_.pool.post([this, entry, launch = *entry->launch] { prepare(entry, launch); });
  steps_.pool.post([this, entry, supervisor = std::exchange(entry->supervisor, nullptr)] {
    if (supervisor) steps_.stop(*entry->model, *supervisor);
    log::info("model {} is unloaded", entry->model->name());
    const std::scoped_lock lock(mutex_);
    entry->has_job = false;
    entry->state.phase = LoadPhase::unloaded;
    review();
  });
}

void Loader::prepare(const SharedEntry& entry, const config::Launch& launch) {
  std::optional<workers::LaunchPlan> plan;
  std::string cause;
  try {
    plan = launcher_.plan(*settings_, entry->model->name(), launch, [&](double share) {
      entry->progress = share;
      return !entry->cancels && !steps_.pool.is_stopping();
    });
  } catch (const std::exception& error) {
    cause = error.what();
  }
  const std::scoped_lock lock(mutex_);
  entry->has_job = false;
  entry->progress = 1;
  if (halted_ || entry->cancels) return review();
  if (plan) {
    entry->facts = plan->facts;
    Footprint& footprint = entry->state.footprint;
    footprint = {plan->devices, plan->replica_bytes, launch.replicas, plan->picks_devices, footprint.first_device};
    entry->plan = std::move(plan);
  } else {
    fail(*entry, cause);
  }
  review();
}

void Loader::start(const SharedEntry& entry, std::size_t first_device) {
  workers::LaunchSpec spec = std::exchange(entry->plan, std::nullopt).value().spec;
  if (first_device < spec.gpus.size())
    std::ranges::rotate(spec.gpus, spec.gpus.begin() + static_cast<std::ptrdiff_t>(first_device));
  entry->state.footprint.first_device = first_device;
  entry->state.phase = LoadPhase::loading;
  entry->began = steady_now();
  entry->has_job = true;
  entry->cancels = false;
  steps_.pool.post([this, entry, spec = std::move(spec)] {
    Model& model = *entry->model;
    std::shared_ptr<workers::Supervisor> supervisor;
    std::string cause;
    try {
      supervisor = steps_.launch(model, spec);
      steps_.wait_until_up(model, *supervisor, [&] { return entry->cancels || steps_.pool.is_stopping(); });
    } catch (const std::exception& error) {
      cause = error.what();
    }
    const std::scoped_lock lock(mutex_);
    LoadState& state = entry->state;
    entry->has_job = false;
    entry->supervisor = std::move(supervisor);
    if (halted_ || entry->cancels) return review();
    if (cause.empty()) {
      state.phase = LoadPhase::loaded;
      state.loaded_at = state.last_used = steady_now();
      state.load_time = state.loaded_at - entry->began;
      entry->failure.clear();
      entry->retry_delay = {};
      metrics_.add(metric::model_loads, {model.name(), "ok"});
      metrics_.add(metric::model_load_seconds, {model.name()}, state.load_time.count());
      log::info("model {} is loaded, after {:.2f} s", model.name(), state.load_time.count());
    } else {
      fail(*entry, cause);
    }
    review();
  });
}

void Loader::fail(Entry& entry, const std::string& cause) {
  entry.close();
  entry.failure = cause;
  entry.failed_files = files_of(entry.launch.value());
  entry.retry_delay = std::clamp(2 * entry.retry_delay, first_retry_delay, longest_retry_delay);
  entry.retry_at = steady_now() + entry.retry_delay;
  metrics_.add(metric::model_loads, {entry.model->name(), "failed"});
  log::error("model {} failed to load: {}", entry.model->name(), cause);
  answer(entry, entry.model->load_error(cause));
}

void Loader::publish(const Entry& entry) const {
  using enum ModelState;
  const LoadState& state = entry.state;
  const bool is_resting = steady_now() < entry.retry_at;
  Residence residence{.state = entry.failure.empty() ? unloaded : failed,
                      .loads_on_demand = entry.launch && (!state.is_kept || entry.is_parked) && !is_resting,
                      .has_place = state.phase != LoadPhase::unloaded || entry.has_job,
                      .facts = entry.facts.value_or(workers::ModelFacts()),
                      .failure = entry.failure,
                      .progress = entry.progress};
  if (!is_resting && (entry.has_job || state.wanted_since))
    residence.state = residence.progress < 1 ? downloading : loading;
  if (!is_resting && state.phase == LoadPhase::unloading) residence.state = unloading;
  if (!entry.failure.empty() && entry.waiting.empty()) residence.state = failed;  // even while it is tried again
  if (state.phase == LoadPhase::loaded) residence.state = entry.serves() ? loaded : loading;
  entry.model->set_residence(std::move(residence));
}

}  // namespace warmline::proxy
