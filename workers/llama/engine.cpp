#include "workers/llama/engine.hpp"

#include <algorithm>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/clock.hpp"
#include "base/random_hex.hpp"
#include "config/percent.hpp"
#include "telemetry/metric_names.hpp"
#include "transcript/dialects/chat_writer.hpp"
#include "transcript/json/digest.hpp"
#include "transcript/json/text.hpp"
#include "workers/llama/composer.hpp"
#include "workers/llama/option_probe.hpp"
#include "workers/llama/renderer.hpp"
#include "workers/llama/session.hpp"
#include "workers/llama/slot_probe.hpp"
#include "workers/llama/slot_runner.hpp"
#include "workers/llama/template_probe.hpp"
#include "workers/snapshots/fingerprint.hpp"

namespace warmline::workers::llama {
namespace {

constexpr std::string_view probe_text =
    "Seven quiet ferries cross the fjord at 4:15, while def f(x): return x**2 + 1. Naïve 東京 owls ask: why?";
constexpr Reading router_role{"/props", "role"};
constexpr auto render_timeout = std::chrono::minutes(2);
constexpr Seconds longest_save_trial_interval = std::chrono::minutes(1);

std::string short_hash(std::string_view text) { return Hasher("warmline profile")(text).hex(); }

// The entry of this model in a server's list, or the only one.
json::Value listed_model(json::Value listed, std::string_view name) {
  for (const json::Value entry : listed) {
    if (entry["id"].text() == name) return entry;
    for (const json::Value alias : entry["aliases"]) {
      if (alias.text() == name) return entry;
    }
  }
  return listed.size() == 1 ? listed.first() : json::Value();
}

// Empty unless the server is in router mode.
std::string find_child(const Services& services, Endpoint& endpoint) {
  const HttpClient http = endpoint.http(services.settings->timeouts);
  RouteReader routes(http, services.for_check());
  if (routes.read(router_role).escaped() != "router") return {};
  routes.require(models_route);
  std::string child = listed_model(routes.read({models_route, "data"}), endpoint.model_name())["id"].text();
  if (child.empty())
    throw declined(fmt::format("it has no model {}: set the worker's `model`", json::quote(endpoint.model_name())));
  endpoint.set_waking_route("/props?model=" + config::percent_encoded(child));
  return child;
}

// The probe for it takes some hundred tokens, which most engines are spared.
bool may_shift(const config::Launch& launch) {
  const auto asks = [](const std::string& word) { return word.find("cache-reuse") != std::string::npos; };
  return !launch.command.empty() || std::ranges::any_of(launch.args, asks);
}

// What takes a slot is stored, so that a restart of warmline evicts no conversation.
void learn_slots(Capabilities& can, const Services& services, const Endpoint& endpoint, const Client& client,
                 const std::string& instance, const std::string& launch, const Tokens& sample) {
  Staging* staging = services.snapshots.staging();
  const std::string folder = staging == nullptr ? "" : services.settings->snapshots.dir.string();
  const SlotProfile stored = can.slot = SlotProfile::parse(services.store.probe(endpoint.id));
  // A profile without the RAM cache may also stem from a save that failed.
  const bool doubtful = stored.ram_cache == RamCache::unknown && staging != nullptr && !stored.sees_folder;
  const bool is_complete = !stored.sees_folder || !stored.format.empty();
  can.loaded.is_known = !instance.empty() && stored.instance == instance;
  can.is_known = can.loaded.is_known && stored.folder == folder && !doubtful && is_complete;
  if (can.is_known || (!launch.empty() && stored.launch == launch)) return;
  can.slot = probe_slots(client, can, sample, staging, services.for_probe());
  // Other requests in its batch change a GPU's logprobs a little.
  if (can.loaded.is_known && !stored.fingerprint.empty()) can.slot.fingerprint = stored.fingerprint;
  can.slot.instance = instance;
  can.slot.launch = launch;
  can.slot.folder = folder;
  services.store.put_probe(endpoint.id, can.slot.fails_to_save ? "" : can.slot.serialize());
}

// Of an engine that warmline did not give its files.
Weights weights_of(const Endpoint& endpoint, json::Value props, std::string_view adapters, bool is_router) {
  const config::Address& address = endpoint.config.url.address;
  Attached attached{.model = props["model_path"].text(),
                    .model_file = endpoint.config.duties.model_file,
                    .local_port = address.is_loopback() ? address.port : std::uint16_t{0},
                    .is_router = is_router};
  const json::Outline listed = json::Outline::lenient(adapters);
  for (const json::Value adapter : listed.root()) attached.adapters.push_back(adapter["path"].text());
  Weights weights = attached_weights(attached);
  weights.local_settings = endpoint.launched.status().identity;  // of a command
  return weights;
}

// Only members that are known to have no path, key or marker. Without `total_slots`, which no client can make use of
// here, a front does not take its host for llama-server.
std::string public_props(json::Value props) {
  json::Object shown;
  for (const char* name : {"modalities", "chat_template", "chat_template_tool_use", "chat_template_caps", "bos_token",
                           "eos_token", "build_info", "model_ftype"})
    shown.copy(name, props[name]);
  return shown.raw("params", json::Object(props["default_generation_settings"]["params"], {"lora"}).str()).str();
}

std::string public_meta(json::Value meta) {
  json::Object shown;
  for (const char* name : {"vocab_type", "n_vocab", "n_ctx_train", "n_embd", "n_params", "size", "ftype"})
    shown.copy(name, meta[name]);
  return shown.str();
}

std::optional<std::string> if_ready(const std::shared_future<std::string>& text) {
  if (!text.valid()) return "";
  return text.wait_for(std::chrono::seconds(0)) == std::future_status::ready ? std::optional(text.get()) : std::nullopt;
}

std::shared_ptr<Engine> probe(const Services& services, std::shared_ptr<Endpoint> endpoint, std::string_view name) {
  const Launched& launched = endpoint->launched;
  const Supervisor::Status process = launched.status();
  if (launched.supervisor && !process.is_healthy) throw worker_unreachable("its engine is starting");
  Capabilities can{.child = find_child(services, *endpoint),
                   .checkpoints = launched.supervisor ? launched.supervisor->checkpoints() : default_checkpoints,
                   .launches = process.restarts};
  const Client client(endpoint->http(services.settings->timeouts), can.child);
  const json::Document first_props = client.get("/props", services.for_check());
  const std::string instance = Client::instance_in(first_props.root());
  can.was_asleep = first_props["is_sleeping"].is_true();
  can.may_shift = !launched.supervisor || may_shift(endpoint->model->config.launch.value());
  endpoint->claim_slots(can.child);
  const CallOptions options = services.for_probe();
  const json::Document props = client.get("/props", options);
  const json::Document models = client.get(models_route, options);
  const json::Value meta =
      (can.child.empty() ? models["data"].first() : listed_model(models["data"], can.child))["meta"];
  const Staging* staging = services.snapshots.staging();
  const std::string setting = fmt::format("{} {}", props["build_info"].text(), staging ? staging->max_memory() : 0);
  const std::string launch = process.probe_key.empty() ? "" : short_hash(process.probe_key + setting);
  const Tokens sample = client.tokenize(probe_text, true, options);

  can.slots = props["total_slots"].count().value_or(1);
  can.context = props["default_generation_settings"]["n_ctx"].count().value_or(0);
  can.reads_images = props["modalities"]["vision"].is_true();
  can.media_marker = props["media_marker"].escaped().empty() ? "<__media__>" : props["media_marker"].escaped();
  can.chat = endpoint->model->probed.recall(launch, [&] {
    TemplateProfile chat = probe_template(client, options);
    chat.options = probe_options(client, options);
    return chat;
  });
  can.chat.id = short_hash(fmt::format("{} {} {} {}", props["chat_template"].raw(), meta["n_vocab"].raw(),
                                       fmt::join(sample, ","), can.chat.after_answer.text));
  learn_slots(can, services, *endpoint, client, instance, launch, sample);

  // An identity holds only for as long as a restart would be noticed.
  const SlotProfile& slot = can.slot;
  if (slot.sees_folder && slot.keeps_idle_slots && !slot.fingerprint.empty() &&
      (launched.supervisor || !instance.empty())) {
    std::string adapters;
    if_declined([&] { adapters = client.get("/lora-adapters", options).root().raw(); });
    const std::string told =
        fmt::format("{} {} {} {}", can.chat.id, props["build_info"].text(), meta["n_params"].raw(), meta["size"].raw());
    const Weights weights =
        process.weights ? *process.weights : weights_of(*endpoint, props.root(), adapters, !can.child.empty());
    can.loaded = {.worker = endpoint->id,
                  .process = instance.empty() ? random_hex(16) : instance,
                  .is_known = can.loaded.is_known,
                  .behaviour = short_hash(fmt::format("{} {} {} {} {}", told, adapters, slot.format,
                                                      weights.has_all_flags, uses_long_rope(weights, can.context))),
                  .first_identity = Digest(services.hasher)
                                        .add(short_hash(fmt::format("{} {} {}", slot.fingerprint, told, adapters)))
                                        .add(process.identity)
                                        .key(),
                  .weights = weights};
    if (!process.weights) services.identities.check_unchanged(can.loaded);
    can.loaded.fingerprint = services.identities.first_alike(can.loaded, "text", slot.fingerprint);
    if (!slot.sight.empty()) can.slot.sight = services.identities.first_alike(can.loaded, "image", slot.sight);
    // The keys of states with images have the sight, which alone would not tell two projectors apart.
    if (!process.weights && !can.loaded.weights.has_projector && !slot.sight.empty())
      can.slot.sight += can.loaded.process;
    can.portable_identity = services.identities.portable(can.loaded);
    can.identity = services.identities.identity(can.loaded, if_ready(can.portable_identity).value_or(""));
    services.snapshots.store()->set_rules(endpoint->model->config.name, endpoint->model->rules);
    services.snapshots.expect(can.identity, {slot.state_bytes, slot.token_bytes, can.checkpoints}, can.reach());
  }

  Profile profile{.engine = std::string(name),
                  .summary = fmt::format("{} slot{} of {} tokens, rewinds {}", can.slots, can.slots == 1 ? "" : "s",
                                         can.context, slot.rewinds_freely ? "freely" : "to checkpoints"),
                  .model = can.child.empty() ? endpoint->model_name() : can.child,
                  .names = can.child.empty() ? ModelNames() : ModelNames{OtherNames::refused, {can.child}},
                  .context = can.context,
                  .process = instance,
                  .template_id = can.chat.id,
                  .options = can.chat.options,
                  .preparation = Preparation::tokenized,
                  .continues_answers = can.splices(false),
                  .continues_calls = can.splices(true),
                  .kind = can.reads_images ? "vision" : "chat",
                  .identity = can.identity,
                  .props = public_props(props.root()),
                  .meta = public_meta(meta)};
  if (slot.fingerprint.empty()) profile.kind.clear();  // it completes no text
  return std::make_shared<LlamaEngine>(services, std::move(endpoint), std::move(profile), std::move(can));
}

std::vector<std::string_view> names() { return {launched_engine}; }

std::string_view detect(RouteReader& routes) {
  if (routes.read(router_role).escaped() == "router") return launched_engine;
  if (routes.read({"/props", "total_slots"}) && routes.read({"/props", "default_generation_settings"}))
    return launched_engine;
  // One that is loading, or that wants another key, must not be taken for something else.
  const int status = routes.status("/props");
  if (status == 503 || (status == 401 && routes.owner() == "llamacpp")) routes.require("/props");
  return "";
}

std::optional<std::string> render_messages(const LlamaEngine& engine, const Conversation& conversation,
                                           json::Value body, std::string_view messages, const Cancelled& cancelled) {
  std::optional<std::string> text;
  if_declined([&] { text = Renderer(engine, conversation, {render_timeout, cancelled}, body).render({messages}); });
  return text;
}

// Nothing if the engine cannot render, which another may. Its template's refusal is the request's own answer, though,
// and no slot need be given up to hear it.
template <typename Compose>
std::optional<Composed> try_composing(const Services& services, Compose compose) {
  std::optional<Composed> composed;
  const std::optional<Error> refusal = if_declined([&] { composed = compose(); });
  if (refusal && refusal->is_refusal()) throw Error(*refusal);
  if (refusal) services.metrics.add(metric::cache_failures, {"render"});
  return composed;
}

}  // namespace

const EngineKind engine_kind{names, detect, probe};

LlamaEngine::LlamaEngine(const Services& shared, std::shared_ptr<Endpoint> worker, Profile probed, Capabilities found)
    : Engine(shared, std::move(worker), std::move(probed)),
      client(endpoint->http(shared.settings->timeouts), found.child),
      can(std::move(found)),
      splices(*this, std::bind_front(render_messages, std::cref(*this)), splice_markers(can.chat)),
      contention(*this, client, can.slots) {
  recall_users();
}

Constraints LlamaEngine::constraints() const {
  return {!services.settings->tenants.empty() || has_several_users_, endpoint->model->rules.restrictive()};
}

std::string LlamaEngine::shortcomings() const {
  if (profile().kind.empty() && endpoint->launched.supervisor) return {};  // an embedder has nothing to keep
  const bool wants_live = endpoint->model->tuning->continuation == config::Continuation::live;
  return describe_shortcomings(can, constraints(), wants_live, services.snapshots.store() != nullptr);
}

void LlamaEngine::start() {
  contention.update(false);
  take_shape(can.is_known && !can.was_asleep);
}

void LlamaEngine::take_shape(bool keeps_frontiers) {
  const Constraints apart = constraints();
  shaped_for_tenants_ = apart.has_tenants;
  const router::Rewind rewind = can.slot.rewinds_freely ? router::Rewind::free : router::Rewind::checkpoints;
  router::WorkerShape shape{.slots = is_contested() ? 0 : can.slots,
                            .rewind = rewind,
                            .restored_rewind = rewind,
                            .identity = is_contested() ? Key{} : can.identity,
                            .pinning = pinning_of(can, apart),
                            .keeps_idle_slots = can.slot.keeps_idle_slots,
                            .shifts = can.slot.shifts,
                            .checkpoints = can.checkpoints,
                            .micro_batch = can.slot.micro_batch};
  const Key instance = profile().process.empty() ? Key{} : services.hasher(profile().process);
  // After a crash, a slot may have moved on from what was stored.
  std::vector<router::Frontier> frontiers;
  for (std::size_t slot = 0; slot < shape.slots && keeps_frontiers && (services.stopped_cleanly || !apart.has_tenants);
       ++slot) {
    frontiers.push_back(services.store.frontier(endpoint->id, slot, instance));
    if (!services.stopped_cleanly) frontiers.back().length.reset();
  }
  // It was not pinned before warmline restarted, so its conversations are where only the engine finds them.
  const auto is_known = [](const router::Frontier& frontier) { return static_cast<bool>(frontier.scope); };
  if (shape.pinning == router::Pinning::until_full && keeps_frontiers && std::ranges::none_of(frontiers, is_known))
    shape.pinning = router::Pinning::never;
  // What is stored may be an earlier engine's, or from before others used the slots.
  for (std::size_t slot = 0; slot < can.slots; ++slot) services.store.erase_frontier(endpoint->id, slot);
  start_worker(shape, instance, std::move(frontiers));
}

bool LlamaEngine::is_same_process(json::Value props) const {
  return Client::instance_in(props) == profile().process && endpoint->launched.status().restarts == can.launches;
}

void LlamaEngine::require_same_process() const {
  if (!is_same_process(client.get("/props", {}).root())) throw worker_unreachable("its engine has restarted");
}

Status LlamaEngine::check() {
  const json::Document props = client.get("/props", services.for_check());
  if (!is_same_process(props.root())) return Status::replaced;
  if (!endpoint->is_up()) return Status::serving;
  const bool is_asleep = props["is_sleeping"].is_true();
  if (is_asleep) report([&](router::Scheduler& scheduler) { scheduler.note_asleep(endpoint->index); });
  // New tenants, or a rival that came or went, change whether its slots are pinned.
  const bool gained_tenants =
      !shaped_for_tenants_ && constraints().has_tenants && pinning_of(can, {}) != router::Pinning::always;
  if (contention.update(is_asleep) || gained_tenants) take_shape(false);
  return has_older_identity() || (can.slot.fails_to_save && !is_asleep && can_save_by_now()) ? Status::outdated
                                                                                             : Status::serving;
}

std::optional<std::string> LlamaEngine::portable_identity() const {
  const std::optional<std::string> digest = if_ready(can.portable_identity);
  return digest && !digest->empty() ? *digest + " " + can.slot.fingerprint : digest;
}

bool LlamaEngine::restores(std::string_view portable, std::size_t tokens) const {
  const std::string digest = if_ready(can.portable_identity).value_or("");
  return !digest.empty() && tokens <= can.context && portable.starts_with(digest + " ") &&
         are_alike(portable.substr(digest.size() + 1), can.slot.fingerprint, can.loaded.tolerance());
}

// Once its files are hashed, they may prove to be copies of files that have snapshots already.
bool LlamaEngine::has_older_identity() const {
  const std::string portable = if_ready(can.portable_identity).value_or("");
  return !portable.empty() && services.identities.identity(can.loaded, portable) != can.identity;
}

// A probe overwrites slots, so it is repeated only once a save has worked.
bool LlamaEngine::can_save_by_now() {
  const SnapshotFiles& files = services.snapshots.store()->files;
  if (can_save_ || unix_now() < next_save_trial_ || files.free_bytes() < SnapshotStore::disk_reserve) return can_save_;
  next_save_trial_ = unix_now() + save_trial_interval_;
  save_trial_interval_ = std::min(2 * save_trial_interval_, longest_save_trial_interval);
  const router::WorkerState worker = endpoint->scheduler->worker(endpoint->index);
  if (is_contested() || worker.load() > 0) return false;
  const auto save = [&](const std::string& file) {
    return client.save(worker.tally.spare, file, std::nullopt, services.for_probe());
  };
  try {
    can_save_ =
        !if_declined([&] { services.snapshots.write_privately(*services.snapshots.staging()->on_disk(0), save); });
  } catch (const std::system_error&) {
    return false;  // the folder still takes no file
  }
  return can_save_;
}

std::optional<Submission> LlamaEngine::describe(const Submission& estimated, std::size_t max_tokens,
                                                const Cancelled& cancelled) const {
  const CallOptions options{render_timeout, cancelled};
  Submission submission = estimated;
  std::optional<Composed> composed = try_composing(services, [&] {
    if (auto faithful = splices.substitute(*submission.conversation)) submission.conversation = std::move(faithful);
    Composed live = compose(*this, *submission.conversation, max_tokens, options, submission.renders_plainly);
    if (live.splice && !splices.allows(*submission.conversation, *live.splice, cancelled)) {
      submission.conversation = submission.conversation->faithful(services.hasher);
      live = compose(*this, *submission.conversation, max_tokens, options);
    }
    if (!live.lacks_room) return live;
    submission.conversation = submission.conversation->without_hidden_text(services.hasher);
    Composed plain = compose(*this, *submission.conversation, max_tokens, options);
    plain.base = live.base;
    plain.base_reply = live.base_reply;
    plain.expected = live.expected;
    submission.dropped_hidden_text = plain.text != live.text;
    return plain;
  });
  if (!composed) return std::nullopt;
  if (composed->too_long) throw overflow_error(*composed->too_long, max_tokens);
  if (submission.begun) add_begun_reply(*this, *submission.conversation, *submission.begun, options, *composed);

  submission.route.prompt = composed->prompt;
  submission.route.block_end = composed->block_end;
  for (const splice::Seam* seam : {&can.chat.after_answer, &can.chat.after_calls}) {
    for (const splice::SpecialToken& special : seam->specials) submission.route.delimiters.push_back(special.id);
  }
  submission.composition = std::make_shared<const Composed>(std::move(*composed));
  return submission;
}

// Clients' salts and a front's tenants need what listed tenants do. So do adapters, if its RAM cache mixes them up.
void LlamaEngine::note_user(const Request& request) const {
  if (has_several_users_) return;
  const json::Value adapters = can.slot.mixes_adapters ? request.body["lora"] : json::Value();
  const Key user = Digest(services.hasher)
                       .add(services.partition(request).key)
                       .add(json::is_blank(adapters) ? Key{} : json::digest(services.hasher, adapters))
                       .key();
  const std::scoped_lock lock(user_mutex_);
  if (user == sole_user_) return;
  has_several_users_ = static_cast<bool>(std::exchange(sole_user_, user));
  services.store.put_note(users_note(), profile().process + " " + (has_several_users_ ? "several" : user.hex()));
}

// What the engine holds outlasts a restart of warmline.
void LlamaEngine::recall_users() {
  const std::string note = services.store.note(users_note());
  if (!note.starts_with(profile().process + " ")) return;
  const std::optional<Key> sole = Key::from_hex(std::string_view(note).substr(profile().process.size() + 1));
  sole_user_ = sole.value_or(Key{});
  has_several_users_ = !sole;
}

Key LlamaEngine::users_note() const { return Digest(services.hasher).add("users").add(endpoint->id).key(); }

std::unique_ptr<Session> LlamaEngine::open(router::SharedLease lease, Submission submission) const {
  note_user(*submission.conversation->request);
  return open_session(std::static_pointer_cast<const LlamaEngine>(shared_from_this()), std::move(lease),
                      std::move(submission));
}

std::optional<std::size_t> LlamaEngine::count_tokens(const Conversation& conversation,
                                                     const Cancelled& cancelled) const {
  const CallOptions options{render_timeout, cancelled};
  const std::shared_ptr<const Conversation> faithful = splices.substitute(conversation);
  const auto composed = try_composing(
      services, [&] { return compose(*this, faithful ? *faithful : conversation, profile().context, options); });
  if (!composed || !composed->prompt.exact) return std::nullopt;
  return composed->too_long ? client.count_tokens(composed->text, SIZE_MAX, options) : composed->prompt.size();
}

std::optional<std::size_t> LlamaEngine::count_text(std::string_view text, const Cancelled& cancelled) const {
  std::optional<std::size_t> count;
  if_declined([&] { count = client.count_tokens(text, SIZE_MAX, {render_timeout, cancelled}); });
  return count;
}

std::size_t LlamaEngine::prefill_ahead(const router::SharedLease& lease, const Submission& submission,
                                       const std::string& tenant, const Cancelled& cancelled) const {
  const json::Value adapters = submission.conversation ? submission.conversation->request->body["lora"] : json::Value();
  return fill_slot(*this, *lease, {submission.route.scope, tenant, std::string(adapters ? adapters.raw() : "")},
                   submission.route.prompt.tokens, cancelled);
}

void LlamaEngine::do_upkeep(router::Lease& lease) const { run_upkeep(*this, lease); }

}  // namespace warmline::workers::llama
