#include "proxy/handover/host_routes.hpp"

#include <algorithm>
#include <charconv>
#include <thread>

#include "base/ascii.hpp"
#include "base/scope_exit.hpp"
#include "config/percent.hpp"
#include "router/queue/deferral.hpp"
#include "telemetry/log.hpp"
#include "transcript/json/writer.hpp"
#include "workers/host_protocol.hpp"

namespace warmline::proxy {
namespace {

constexpr std::size_t most_listed_turns = 64;
constexpr std::size_t most_offers = 256;
constexpr std::size_t most_uploads = 32;
constexpr Seconds upload_patience{30};
constexpr Seconds front_patience{5};  // for its next call, and since its last health check
constexpr double settle_patience_s = 10;

std::string snapshot_is(std::string_view state) { return json::Object().text("snapshot", state).str(); }
Error not_here() {
  return {404, "conversation_not_found", "this host has no such conversation or upload of that front's"};
}

}  // namespace

struct HandoverRoutes::Call {
  [[nodiscard]] std::optional<std::string> text(std::string_view name) const {
    const auto found = std::ranges::find(query, name, &config::QueryParameter::name);
    return found == query.end() ? std::nullopt : found->value;
  }

  [[nodiscard]] std::uint64_t number(std::string_view name) const {
    const std::string digits = text(name).value_or("");
    std::uint64_t value = 0;
    if (std::from_chars(digits.data(), digits.data() + digits.size(), value).ec != std::errc() || value > INT64_MAX)
      throw bad_field(std::string(name), "must be a whole number");
    return value;
  }

  [[nodiscard]] bool owns(const RecentConversation& turn) const {
    return turn.front.owner == keys.owner && turn.model == model->name();
  }

  std::vector<config::QueryParameter> query;
  workers::FrontKeys keys;
  SharedModel model;
  bool head_only = false;
};

http::Response HandoverRoutes::answer(std::string_view verb, const http::Head& head, std::string_view body,
                                      const config::Tenant& front) {
  Call call{config::query_of(head.target), workers::FrontKeys::from_hex(head.field(workers::host::keys_header))};
  call.model = parts_.copier.parser.fleet.find_model(call.text("model").value_or(""));
  call.head_only = call.text("head").has_value();
  if (!call.keys.owner || !call.model || !front.may_use(call.model->config()))
    throw Error(400, "invalid_request", "a front names itself and a model of this host");
  ++calls_;
  const ScopeExit end([this] {
    last_call_ = unix_now();
    --calls_;
  });
  constexpr const char* bytes = "application/octet-stream";
  if (verb == "list") return {.body = list(call)};
  if (verb == "export") return {.body = export_copy(call), .content_type = bytes};
  if (verb == "read") return {.body = read(call), .content_type = bytes};
  if (verb == "import") return {.body = import_copy(call, body)};
  if (verb == "finish") return {.body = finish(call)};
  if (verb == "purge") {
    router::Selection selection{call.text("tenant"), call.model->name()};
    if (call.text("age")) selection.used_before = unix_now() - Seconds(call.number("age"));
    return {.body = parts_.purge(selection)};
  }
  if (verb == "write") {
    write(call, body);
  } else if (verb == "forget") {
    if (const SharedRecent turn = find(call)) parts_.recent.forget(*turn);
  } else if (verb == "done") {
    const std::scoped_lock lock(mutex_);
    if (parts_.activity.draining && owners_done_.size() < most_offers)
      owners_done_.insert(
          chain(parts_.copier.parser.hasher, call.keys.owner, parts_.copier.parser.hasher(call.model->name())));
  } else {
    throw Error(404, "no_such_route", "there is no such step of a move");
  }
  return {.body = "{}"};
}

bool HandoverRoutes::is_handing_over(Seconds since) const {
  if (calls_ > 0) return true;
  if (since - front_seen_.load() > front_patience || unix_now() - std::max(since, last_call_.load()) > front_patience)
    return false;
  const Hasher& hasher = parts_.copier.parser.hasher;
  const std::scoped_lock lock(mutex_);
  const auto is_awaited = [&](const RecentConversation& turn) {
    return turn.front.owner && !owners_done_.contains(chain(hasher, turn.front.owner, hasher(turn.model)));
  };
  return !parts_.recent.select(is_awaited).empty();
}

std::string HandoverRoutes::list(const Call& call) const {
  const bool has_turns = parts_.activity.draining && call.model->requests > 0;
  std::vector<SharedRecent> turns =
      parts_.recent.select([&](const RecentConversation& turn) { return call.owns(turn); });
  if (call.head_only) turns = RecentConversations::with_common_heads(turns);
  turns.resize(std::min(turns.size(), most_listed_turns));
  json::Array entries;
  for (const SharedRecent& turn : turns)
    entries.add(json::Object().text("keys", turn->front.hex()).text("tenant", turn->tenant));
  return json::Object().raw("conversations", entries.str()).flag("has_turns", has_turns).str();
}

SharedRecent HandoverRoutes::find(const Call& call) const {
  const std::vector<SharedRecent> found = parts_.recent.select(
      [&](const RecentConversation& turn) { return call.owns(turn) && turn.front.request == call.keys.request; });
  return found.empty() ? nullptr : found.front();
}

// A slot that still has the conversation is ahead of its snapshots.
void HandoverRoutes::save_frontier(const Model& model, const router::RouteRequest& route) const {
  const auto has_it = [&](const router::Slot& slot) {
    const router::Frontier& frontier = slot.frontier;
    return slot.phase != router::Phase::serving && frontier.scope == route.scope && frontier.tokens &&
           router::is_own_state(route, common_prefix(*frontier.tokens, *route.prompt.tokens));
  };
  const Model::Workers members = model.workers();
  for (const SharedWorker& worker : *members) {
    const router::Worker state = parts_.scheduler.worker(worker->endpoint->index);
    for (std::size_t slot = 0; slot < state.slots.size() && state.shape.identity && state.up; ++slot) {
      std::optional<router::SharedLease> leased;
      for (const Stopwatch watch; (leased = parts_.scheduler.lease_slot(worker->endpoint->index, slot, has_it)) &&
                                  !*leased && watch.seconds() < settle_patience_s;)
        std::this_thread::sleep_for(std::chrono::milliseconds(5));
      if (!leased || !*leased) continue;
      router::SlotLease& held = (*leased)->grant.slot.value();
      held.plan.save = router::save_point(held.frontier, {parts_.copier.parser.settings->snapshots.min_tokens},
                                          model.settings->rules, state.shape.rewind);
      if (held.plan.save) worker->engine()->do_upkeep(**leased);
    }
  }
}

std::string HandoverRoutes::export_copy(const Call& call) {
  const SharedRecent turn = find(call);
  if (turn) parts_.texts.wait_for(turn->reply);
  std::optional<ConversationCopy> copy = turn ? parts_.copier.copy(*turn, *call.model, call.head_only) : std::nullopt;
  if (!copy) throw not_here();
  router::RouteRequest route;
  if (call.model->abilities().composes && parts_.snapshots.files() != nullptr) {
    try {
      route = parts_.copier.next_prompt(*copy, call.model, call.head_only, {}).route;
    } catch (const Error&) {
      return copy->encode();  // its next turn may still find its sampled text
    }
  }
  if (!route.prompt.tokens) return copy->encode();
  route.continues = !call.head_only;
  if (!call.head_only) save_frontier(*call.model, route);
  const Model::Workers members = call.model->workers();
  for (const SharedWorker& worker : *members) {
    const std::shared_ptr<const workers::Engine> engine = worker->engine();
    const std::optional<router::Snapshot> found = engine && engine->profile().identity
                                                      ? parts_.scheduler.snapshot_for(route, engine->profile().identity)
                                                      : std::nullopt;
    // An image's tokens are this host's own.
    if (!found || found->position <= copy->snapshot.position || text_prefix(*found->tokens) < found->tokens->size())
      continue;
    copy->snapshot = {engine->portable_identity().value_or(""),
                      *found->tokens,
                      found->position,
                      found->checkpoints,
                      found->bytes,
                      found->checksum};
    const std::scoped_lock lock(mutex_);
    offers_.push_front({chain(parts_.copier.parser.hasher, call.keys.owner, call.keys.request), found->key});
    if (offers_.size() > most_offers) offers_.pop_back();
  }
  return copy->encode();
}

std::string HandoverRoutes::read(const Call& call) const {
  std::unique_lock lock(mutex_);
  const auto offer = std::ranges::find(offers_, chain(parts_.copier.parser.hasher, call.keys.owner, call.keys.request),
                                       &Offer::request);
  if (offer == offers_.end()) throw not_here();
  const Key key = offer->snapshot;
  lock.unlock();
  try {
    return parts_.snapshots.files()->read(key.hex(), call.number("offset"), piece_bytes);
  } catch (const std::system_error& error) {
    throw Error(410, "snapshot_unreadable", error.what());
  }
}

std::string HandoverRoutes::import_copy(const Call& call, std::string_view body) {
  const Parser& parser = parts_.copier.parser;
  std::optional<ConversationCopy> copy = ConversationCopy::decode(body);
  if (!copy || (!copy->tenant.empty() && !is_word(copy->tenant, "_.-")))
    throw Error(400, "invalid_request", "the body is not a conversation that this release can read");
  if (parts_.activity.draining) throw Error(503, "draining", "warmline is shutting down");
  const ConversationCopy::Snapshot& offered = copy->snapshot;
  SharedWorker worker;
  Key identity;
  const Model::Workers members = call.model->workers();
  for (const SharedWorker& member : *members) {
    if (!member->takes_turns() || identity) continue;
    worker = member;
    const std::shared_ptr<const workers::Engine> engine = member->engine();
    if (!offered.identity.empty() && engine->portable_identity() == offered.identity)
      identity = engine->profile().identity;
  }
  IdlePrefiller::Job otherwise{call.model, call.head_only ? "join" : "move", unix_now() - Seconds(copy->age_s)};
  otherwise.tenant = copy->tenant;
  if (call.head_only) {
    otherwise.head = std::make_shared<const ConversationCopy>(*copy);
  } else {
    const std::shared_ptr<RecentConversation> turn = parts_.copier.enter(*copy, call.model, worker.get());
    if (!turn) throw Error(400, "invalid_request", "the conversation's options are too long");
    turn->front = call.keys;
    parts_.recent.note(otherwise.turn = turn);
  }

  const json::Document options("{" + copy->options + "}");
  const Key scope = scope_of(parser.hasher, copy->tenant, call.model->name(), options.root());
  const router::Snapshot snapshot{
      .key = workers::kv_digest(parser.hasher, scope, identity, offered.tokens, offered.position).key(),
      .scope = scope,
      .identity = identity,
      .tenant = copy->tenant,
      .model = call.model->name(),
      .tokens = std::make_shared<const Tokens>(offered.tokens),
      .position = offered.position,
      .kind = call.head_only ? router::MarkKind::shared_block : router::MarkKind::frontier,
      .bytes = offered.bytes,
      .checksum = offered.checksum,
      .used = otherwise.used,
      .checkpoints = offered.checkpoints,
      .template_id = worker ? worker->engine()->profile().template_id : ""};
  if (identity && parts_.scheduler.has_snapshot(snapshot.key)) return snapshot_is("held");
  const std::scoped_lock lock(mutex_);
  std::uint64_t needed = workers::SnapshotManager::disk_reserve + offered.bytes;
  for (const auto& [staging, upload] : uploads_) {
    if (upload.snapshot.key == snapshot.key) return snapshot_is("arriving");
    needed += upload.snapshot.bytes;
  }
  if (!identity || uploads_.size() >= most_uploads || offered.bytes > parser.settings->snapshots.max_size ||
      parts_.snapshots.files()->free_bytes() < needed) {
    parts_.prefiller.add(std::move(otherwise));
    return snapshot_is("unfit");
  }
  const std::string staging = parts_.snapshots.files()->staging_name();
  uploads_.emplace(staging, Upload{call.keys.owner, snapshot, std::move(otherwise), unix_now()});
  return json::Object().text("snapshot", "wanted").text("upload", staging).str();
}

void HandoverRoutes::write(const Call& call, std::string_view piece) {
  const std::string staging = call.text("upload").value_or("");
  const std::uint64_t offset = call.number("offset");
  const auto is_open = [&] {
    const std::scoped_lock lock(mutex_);
    const auto found = uploads_.find(staging);
    if (found == uploads_.end() || found->second.owner != call.keys.owner) return false;
    found->second.touched = unix_now();
    return offset + piece.size() <= found->second.snapshot.bytes;
  };
  if (!is_open()) throw not_here();
  const workers::SnapshotFiles& files = *parts_.snapshots.files();
  // It may be given up meanwhile, and the write would make its file again.
  const ScopeExit check([&] {
    if (!is_open()) files.remove(staging);
  });
  try {
    files.write(staging, offset, piece);
  } catch (const std::system_error& error) {
    throw Error(507, "disk_full", error.what());
  }
}

std::string HandoverRoutes::finish(const Call& call) {
  const std::string staging = call.text("upload").value_or("");
  const std::shared_lock no_purge(finishing_);
  std::unique_lock lock(mutex_);
  const auto found = uploads_.find(staging);
  if (found == uploads_.end() || found->second.owner != call.keys.owner) throw not_here();
  found->second.owner = {};  // it takes no more pieces, and is still arriving
  found->second.touched = Seconds::max();
  Upload upload = found->second;
  lock.unlock();
  const ScopeExit end([&] {
    const std::scoped_lock again(mutex_);
    uploads_.erase(staging);
  });
  try {
    if (parts_.snapshots.adopt(upload.snapshot, staging)) return snapshot_is("held");
    log::warn("a snapshot from another host is refused: its checksum is wrong, or there is no room for it");
  } catch (const std::runtime_error& error) {
    log::warn("a snapshot from another host is refused: {}", error.what());
  }
  parts_.prefiller.add(std::move(upload.otherwise));
  return snapshot_is("unfit");
}

void HandoverRoutes::end_uploads(const router::Selection* selection) {
  std::unique_lock no_finish(finishing_, std::defer_lock);
  if (selection != nullptr) no_finish.lock();
  const std::scoped_lock lock(mutex_);
  std::erase_if(uploads_, [&](const auto& entry) {
    const auto& [staging, upload] = entry;
    const router::Snapshot& snapshot = upload.snapshot;
    if (selection != nullptr ? !selection->matches(snapshot.tenant, snapshot.model, snapshot.used)
                             : unix_now() - upload.touched < upload_patience)
      return false;
    parts_.snapshots.files()->remove(staging);
    if (selection == nullptr) parts_.prefiller.add(upload.otherwise);
    return true;
  });
}

}  // namespace warmline::proxy
