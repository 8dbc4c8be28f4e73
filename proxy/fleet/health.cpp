#include "proxy/fleet/health.hpp"

#include <algorithm>

#include "proxy/clock.hpp"
#include "proxy/report/log.hpp"
#include "proxy/report/metric_names.hpp"
#include "transcript/json/text.hpp"
#include "workers/descriptor.hpp"

namespace warmline::proxy {
namespace {

constexpr auto probe_timeout = std::chrono::minutes(2);
// A busy engine may miss one check.
constexpr int tolerated_failures = 1;
constexpr std::uint64_t room_for_a_probe = 64 * config::mib;

std::string_view why_no_snapshots(const workers::Profile& profile) {
  if (!profile.slot.sees_folder) return "its --slot-save-path is not snapshots.dir";
  if (profile.identity.empty()) return "its weights cannot be identified";
  return "it does not show its restarts (an old build, or LLAMA_MEDIA_MARKER is set)";
}

bool has_substitute(Core& core, const Backend& backend) {
  return std::ranges::any_of(core.fleet.backends(backend.model), [&](const Backend* other) {
    return other != &backend && other->up && other->membership == Membership::member;
  });
}

std::string own_cache_notes(const Backend& backend, const workers::Profile& profile, bool shared) {
  std::string notes = profile.notes;
  if (profile.is_host()) {
    if (shared && !profile.isolates_tenants) notes += " It lists no tenants, so timing can reveal a common prefix.";
    shared = false;
  }
  if (!profile.traits.caveat.empty()) notes.append(" ").append(profile.traits.caveat);
  if (shared && !profile.traits.takes_salt) notes += " Tenants share its cache, so timing can reveal a common prefix.";
  if (profile.pages && backend.model.tuning->paging.enabled)
    notes += " It pages prompts itself, so warmline pages none for this model.";
  return notes;
}

std::string_view why_not_live(const workers::SlotProfile& slot) {
  if (!slot.exposes_text) return "it hides its slots' text (set LLAMA_SERVER_SLOTS_DEBUG=1, on a recent build)";
  if (!slot.reads_carrier) return "it reads the special tokens in a message as plain text, so no splice works";
  return "the live splice could not be verified for its template";
}

// Only a pinned slot can be cleared between tenants, or kept on a grid.
router::Pinning pinning_of(const Backend& backend, const Probed& probed, bool has_tenants) {
  const workers::SlotProfile& slot = probed.profile.slot;
  if (has_tenants || backend.model.rules.restrictive()) return router::Pinning::always;
  if (!slot.keeps_idle_slots) return router::Pinning::never;
  return probed.identity || slot.ram_cache == workers::RamCache::none ? router::Pinning::always
                                                                      : router::Pinning::until_full;
}

std::string ram_cache_notes(const Backend& backend, const Probed& probed, bool has_tenants) {
  const workers::SlotProfile& slot = probed.profile.slot;
  if (!slot.keeps_idle_slots) {
    const bool aside = pinning_of(backend, probed, has_tenants) == router::Pinning::never;
    return fmt::format(
        " It empties its idle slots at each request, so {}. It would do better with --no-cache-idle-slots, and best "
        "with -np N --no-kv-unified --cache-ram 0 --slot-save-path DIR.",
        aside ? "it picks its slots itself, and gets no settling or snapshots"
              : "a conversation is cold after any other, as its RAM cache knows neither tenants nor resume rules");
  }
  if (!has_tenants || !slot.recalls() || slot.ram_cache == workers::RamCache::unknown) return "";
  return fmt::format(" Its RAM cache would mix tenants, so {}. It would do better with --cache-ram 0.",
                     slot.ram_cache == workers::RamCache::always ? "every turn is cold" : "warmline steers round it");
}

// What an operator would want to change about this worker.
std::string shortcomings(const Backend& backend, const Probed& probed, const config::Config& config) {
  const workers::Profile& profile = probed.profile;
  if (probed.engine() == nullptr) return own_cache_notes(backend, profile, config.tenants.size() > 1);
  std::string notes = ram_cache_notes(backend, probed, !config.tenants.empty());
  if (backend.model.tuning->continuation == config::Continuation::live && !profile.splices(true)) {
    notes += fmt::format(" Conversations {}get faithful continuation: {}.", profile.splices(false) ? "with tools " : "",
                         why_not_live(profile.slot));
  }
  if (config.snapshots.enabled && !probed.identity && profile.slot.keeps_idle_slots)
    notes += fmt::format(" It gets no snapshots: {}.", why_no_snapshots(profile));
  return notes;
}

}  // namespace

workers::CallOptions Health::options(std::chrono::milliseconds timeout) const {
  return {timeout, [this] { return core_.stopping.load(); }};
}

std::shared_ptr<const workers::Driver> Health::make_driver() const {
  const config::Worker& worker = backend_.config;
  workers::HttpClient http(worker.url.text(), worker.api_key, core_.live->timeouts.worker_connect,
                           worker.ca_file.string(), &backend_.stalls);
  return workers::make_driver(config::engine_name(worker.engine), std::move(http),
                              options(core_.live->timeouts.health_check));
}

const std::string& Health::model_name() const {
  return backend_.config.model.empty() ? backend_.model.config.name : backend_.config.model;
}

bool Health::is_disk_full() const {
  const workers::SnapshotFiles* files = core_.vault.files();
  return files != nullptr && files->free_bytes() < room_for_a_probe;
}

bool Health::withdraw_if_idle() {
  return core_.dispatcher.with_router([&](router::Router& router) {
    const router::Worker& worker = router.workers()[backend_.index];
    const auto is_idle = [](const router::Slot& slot) { return slot.phase == router::Phase::idle; };
    if (worker.unslotted != 0 || router.queued() != 0 || !std::ranges::all_of(worker.slots, is_idle)) return false;
    backend_.up = false;
    router.set_up(backend_.index, false);
    return true;
  });
}

void Health::check() {
  try {
    ask();
    failures_ = 0;
    backend_.checked = true;
  } catch (const workers::TransportError& error) {
    if (!core_.stopping) fail(error.what(), error.kind == workers::TransportError::Kind::unreachable);
  } catch (const std::exception& error) {
    fail(error.what(), false);
  }
}

void Health::ask() {
  // Another kind of engine may have taken the address while it was down.
  if (!driver_ || (!backend_.up && backend_.config.engine == config::EngineKind::detect)) driver_ = make_driver();
  const std::string instance = driver_->check(options(core_.live->timeouts.health_check));
  if (!learn_load()) return core_.fleet.mark_down(backend_, "it is shutting down, or none of its workers is up");
  if (!backend_.up && backend_.ejection.holds(unix_now()) && has_substitute(core_, backend_)) return;
  const std::shared_ptr<const Probed> probed = backend_.probed();
  const bool same = started_ && probed->profile.slot.instance == instance && probed->launches == backend_.launches();
  if (!same || (instance.empty() && !backend_.up)) {
    core_.fleet.mark_down(backend_, "its engine has restarted");
    probe();
  } else if (!backend_.up) {
    core_.fleet.mark_up(backend_);
    log::info("worker {} is up again", backend_.name);
  } else if ((!shared_ && !core_.live->tenants.empty() && !probed->identity) || rivals_.update(*probed)) {
    start(*probed, false);  // new tenants, or a rival that came or went, change whether its slots are pinned
    warn_of_shortcomings(*probed);
  } else if (doubts_folder_ && !backend_.contested && !is_disk_full() && withdraw_if_idle()) {
    started_ = false;  // this is no restart
    probe();
  }
}

// False for a host that takes no requests.
bool Health::learn_load() {
  const std::optional<workers::Load> load = driver_->load(model_name());
  if (!load) return true;
  if (load->capacity == 0) return false;
  const std::size_t own = core_.dispatcher.with_router(
      [&](const router::Router& router) { return router.workers()[backend_.index].load(); });
  backend_.foreign_load = load->requests - std::min(own, load->requests);
  backend_.capacity = load->capacity;
  return true;
}

void Health::fail(const std::string& cause, bool certain) {
  if (workers::lacks_descriptors()) return;  // that says nothing about the worker
  if (++failures_ > tolerated_failures || certain) core_.fleet.mark_down(backend_, cause);
  // llama-server and warmline answer checks during a prefill, so this one hangs. Another kind may only be busy.
  const std::shared_ptr<const Probed> probed = backend_.probed();
  const bool hangs = probed && (probed->engine() != nullptr || probed->profile.is_host());
  if (failures_ > tolerated_failures + 1 && hangs && has_substitute(core_, backend_)) ++backend_.stalls;
  // A launched engine is silent while it loads, and its supervisor reports a failure to start.
  if (backend_.launched.supervisor == nullptr && !backend_.checked.exchange(true)) {
    log::warn("worker {} is down: {}", backend_.name, cause);
  }
}

void Health::probe() {
  const workers::ProbeInputs inputs{
      .earlier = workers::SlotProfile::parse(core_.fleet_store.probe(backend_.id)),
      .files = core_.vault.files(),
      .folder = core_.config.snapshots.enabled ? core_.config.snapshots.dir.string() : "",
      .model = model_name(),
      .model_is_fixed = !backend_.config.model.empty(),
      .options = options(probe_timeout),
  };
  Probed probed{.driver = driver_, .launches = backend_.launches()};
  const bool was_full = is_disk_full();
  probed.profile = driver_->probe(inputs);
  if (probed.profile.is_host() && !probed.profile.takes_tenants && !core_.live->tenants.empty())
    throw workers::EngineError("it would take all tenants for one: give this key's tenant `front: true` there");
  backend_.place = place_of(core_.cluster, backend_.name, probed.profile);
  const workers::SlotProfile& slot = probed.profile.slot;
  probed.process = static_cast<std::uint32_t>(core_.hasher(slot.instance).low);
  doubts_folder_ = probed.engine() != nullptr && !slot.sees_folder && (was_full || is_disk_full());
  core_.fleet_store.put_probe(backend_.id, doubts_folder_ ? "" : slot.serialize());

  // An identity holds only for as long as a restart would be noticed.
  const workers::Supervisor* supervisor = backend_.launched.supervisor;
  if (supervisor != nullptr) probed.checkpoints = supervisor->checkpoints();
  if (slot.sees_folder && slot.keeps_idle_slots && !probed.profile.identity.empty() &&
      (supervisor != nullptr || !slot.instance.empty())) {
    const std::string files = supervisor == nullptr ? "" : supervisor->identity(backend_.launched.replica);
    probed.identity = Digest(core_.hasher).add(probed.profile.identity).add(files).key();
  }
  if (std::exchange(started_, true)) ++backend_.restarts;
  backend_.set_probed(std::make_shared<const Probed>(probed));
  update_model();
  rivals_.update(probed);
  start(probed,
        !slot.instance.empty() && slot.instance == inputs.earlier.instance && slot.folder == inputs.earlier.folder);
  announce(probed);
}

void Health::start(const Probed& probed, bool same_process) {
  const workers::Profile& profile = probed.profile;
  const bool shared = shared_ = !core_.live->tenants.empty();
  const router::Rewind rewind = profile.slot.rewinds_freely ? router::Rewind::free : router::Rewind::checkpoints;
  router::WorkerShape shape{
      .slots = backend_.contested ? 0 : profile.slots,
      .context = profile.context,
      .rewind = rewind,
      .restored_rewind = rewind,
      .identity = backend_.contested ? Key{} : probed.identity,
      .pinning = pinning_of(backend_, probed, shared),
      .keeps_idle_slots = profile.slot.keeps_idle_slots,
      .checkpoints = probed.checkpoints,
  };
  const Key instance = profile.slot.instance.empty() ? Key{} : core_.hasher(profile.slot.instance);
  // After a crash, a slot may have moved on from what was stored.
  std::vector<router::Frontier> frontiers;
  for (std::size_t slot = 0; slot < shape.slots && same_process && (core_.stopped_cleanly || !shared); ++slot) {
    frontiers.push_back(core_.fleet_store.frontier(backend_.id, slot, instance));
    if (!core_.stopped_cleanly) frontiers.back().length.reset();
  }
  // It was not pinned before warmline restarted, so its conversations are where only the engine finds them.
  const auto is_known = [](const router::Frontier& frontier) { return static_cast<bool>(frontier.scope); };
  if (shape.pinning == router::Pinning::until_full && same_process && std::ranges::none_of(frontiers, is_known))
    shape.pinning = router::Pinning::never;
  core_.dispatcher.start_worker(backend_.index, shape, instance, std::move(frontiers));
  // What was stored of its slots must not be trusted after a restart either.
  for (std::size_t slot = shape.slots; slot < profile.slots; ++slot)
    core_.fleet_store.put_frontier(backend_.id, slot, instance, {}, nullptr);
  core_.fleet.mark_up(backend_);
}

void Health::update_model() const {
  bool engines = false;
  bool hosts = false;
  bool others = false;
  bool answers = true;
  bool calls = true;
  std::optional<OptionRules> options;
  static std::mutex mutex;  // two workers' probes may end at once
  const std::scoped_lock lock(mutex);
  for (const Backend* sibling : core_.fleet.backends(backend_.model)) {
    const std::shared_ptr<const Probed> probed = sibling->probed();
    if (!probed) continue;
    (probed->profile.is_host() ? hosts : others) = true;
    const OptionRules& own = probed->profile.chat.options;
    options = options.value_or(own) == own ? own : OptionRules();
    if (probed->engine() == nullptr) continue;
    engines = true;
    answers = answers && probed->profile.splices(false);
    calls = calls && probed->profile.splices(true);
  }
  if (options && *options != *backend_.model.options) backend_.model.options.replace(*options);
  backend_.model.has_engine = engines;
  backend_.model.only_hosts = hosts && !others;
  backend_.model.splices_answers = answers;
  backend_.model.splices_calls = calls;
}

void Health::announce(const Probed& probed) {
  const workers::Profile& profile = probed.profile;
  if (probed.engine() == nullptr) {
    log::info("worker {} is up: {}, with a cache of its own, serving {}{}", backend_.name, profile.engine,
              json::quote(profile.model), profile.context == 0 ? "" : fmt::format(" up to {} tokens", profile.context));
  } else {
    log::info("worker {} is up: {}, {} slots of {} tokens, rewinds {}", backend_.name, profile.engine, profile.slots,
              profile.context, profile.slot.rewinds_freely ? "freely" : "to checkpoints");
  }
  warn_of_shortcomings(probed);
}

void Health::warn_of_shortcomings(const Probed& probed) {
  const std::string notes =
      doubts_folder_ ? " It gets no snapshots until the disk has room." : shortcomings(backend_, probed, *core_.live);
  if (std::exchange(announced_, notes) != notes && !notes.empty()) log::warn("worker {}:{}", backend_.name, notes);
}

void blame(Core& core, Backend& backend, std::string_view error_code) {
  const config::Config& config = *core.live;
  const std::size_t failures = backend.ejection.note_failure();
  const std::size_t limit = config.limits.worker_failures;
  if (limit == 0 || failures < limit || !backend.up || !has_substitute(core, backend)) return;
  const router::Seconds time = backend.ejection.begin(unix_now(), config.timeouts.ejection);
  core.metrics.add(metric::worker_ejections, {backend.model.config.name, backend.name});
  core.fleet.mark_down(backend, fmt::format("it is ejected for {:g} s, after failing {} requests in a row ({})",
                                            time.count(), failures, error_code));
}

}  // namespace warmline::proxy
