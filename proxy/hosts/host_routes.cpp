#include "proxy/hosts/host_routes.hpp"

#include <algorithm>

#include "base/ascii.hpp"
#include "base/scope_exit.hpp"
#include "proxy/hosts/remote_tier.hpp"
#include "router/queue/deferral.hpp"
#include "telemetry/log.hpp"

namespace warmline::proxy {
namespace {

constexpr std::size_t most_listed_turns = 64;
constexpr std::size_t most_offers = 256;
constexpr std::size_t most_uploads = 32;
constexpr Seconds upload_patience{30};
constexpr Seconds front_patience{5};  // for its next call, and since its last health check
constexpr double settle_patience_s = 10;

using workers::host::piece_bytes;
using workers::host::Receipt;
using workers::host::Verb;

std::string snapshot_is(Receipt::State state) { return Receipt{state}.encode(); }

Error not_here() {
  return {404, "conversation_not_found", "this host has no such conversation or upload of that front's"};
}

}  // namespace

struct HandoverRoutes::Call : workers::host::Step {
  [[nodiscard]] bool owns(const RecentConversation& turn) const {
    return turn.front.owner == keys.owner && turn.model == model->name();
  }

  SharedModel model;
};

http::Response HandoverRoutes::answer(std::string_view verb, const http::Head& head, std::string_view body,
                                      const config::Tenant& front) {
  Call call{workers::host::Step::read(verb, head)};
  call.model = parts_.fleet.find_model(call.model_name);
  if (!call.keys.owner || !call.model || !front.may_use(call.model->config()))
    throw Error(400, "invalid_request", "a front names itself and a model of this host");
  ++calls_;
  const ScopeExit end([this] {
    last_call_ = unix_now();
    --calls_;
  });
  constexpr const char* bytes = "application/octet-stream";
  switch (call.verb) {
    case Verb::list:
      return {.body = list(call)};
    case Verb::export_copy:
      return {.body = export_copy(call), .content_type = bytes};
    case Verb::read:
      return {.body = read(call), .content_type = bytes};
    case Verb::import_copy:
      return {.body = import_copy(call, body)};
    case Verb::finish:
      return {.body = finish(call)};
    case Verb::purge: {
      router::Selection selection{call.tenant, call.model->name()};
      if (call.age_s) selection.used_before = unix_now() - Seconds(*call.age_s);
      return {.body = parts_.purge(selection)};
    }
    case Verb::recover:
      return {.body = recover(call)};
    case Verb::write:
      write(call, body);
      break;
    case Verb::forget:
      if (const SharedRecent turn = find(call)) parts_.recent.forget(*turn);
      break;
    case Verb::done: {
      const std::scoped_lock lock(mutex_);
      if (parts_.activity.draining && owners_done_.size() < most_offers)
        owners_done_.insert(chain(parts_.hasher, call.keys.owner, parts_.hasher(call.model->name())));
    }
  }
  return {.body = "{}"};
}

bool HandoverRoutes::is_handing_over(Seconds since) const {
  if (calls_ > 0) return true;
  if (since - front_seen_.load() > front_patience || unix_now() - std::max(since, last_call_.load()) > front_patience)
    return false;
  const Hasher& hasher = parts_.hasher;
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
  workers::host::Listing listing{.has_turns = has_turns};
  for (const SharedRecent& turn : turns) listing.conversations.push_back({turn->front, turn->tenant});
  return listing.encode();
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
    const router::WorkerState state = worker->state();
    for (std::size_t slot = 0; slot < state.slots.size() && state.shape.identity && state.up; ++slot) {
      std::optional<router::SharedLease> leased;
      for (const Stopwatch watch; (leased = model.scheduler->lease_slot(worker->index(), slot, has_it)) && !*leased &&
                                  watch.seconds() < settle_patience_s;)
        pause(std::chrono::milliseconds(5));
      if (!leased || !*leased) continue;
      router::SlotLease& held = (*leased)->grant.slot.value();
      held.plan.save = router::save_point(held.frontier, {parts_.settings->snapshots.min_tokens}, model.settings->rules,
                                          state.shape.rewind);
      if (held.plan.save) worker->engine()->do_upkeep(**leased);
    }
  }
}

std::string HandoverRoutes::export_copy(const Call& call) {
  const SharedRecent turn = find(call);
  if (turn) parts_.texts.wait_for(turn->reply);
  std::optional<ConversationCopy> copy = turn ? parts_.copier.copy(*turn, *call.model, call.head_only) : std::nullopt;
  if (!copy) throw not_here();
  const auto has_snapshots = [](const SharedWorker& worker) {
    return worker->engine() && worker->engine()->profile().identity;
  };
  router::RouteRequest route;
  if (std::ranges::any_of(*call.model->workers(), has_snapshots)) {
    try {
      route = parts_.copier.next_prompt(*copy, call.model, call.head_only, {}).route;
    } catch (const Error&) {
      return copy->encode();  // its next turn may still find its sampled text
    }
  }
  if (!route.prompt.tokens) return copy->encode();
  route.continues = !call.head_only;
  if (!call.head_only) save_frontier(*call.model, route);
  const Offered offered = best_snapshot(parts_.catalog, *call.model, route);
  if (attach(offered, parts_.snapshots, *copy)) {
    const std::scoped_lock lock(mutex_);
    offers_.push_front({chain(parts_.hasher, call.keys.owner, call.keys.request), offered.snapshot->key});
    if (offers_.size() > most_offers) offers_.pop_back();
  }
  return copy->encode();
}

std::string HandoverRoutes::read(const Call& call) const {
  std::unique_lock lock(mutex_);
  const auto offer =
      std::ranges::find(offers_, chain(parts_.hasher, call.keys.owner, call.keys.request), &Offer::request);
  if (offer == offers_.end()) throw not_here();
  const Key key = offer->snapshot;
  lock.unlock();
  try {
    return workers::read_piece(parts_.snapshots.store()->chunks, key, call.offset, std::min(call.size, piece_bytes));
  } catch (const std::runtime_error& error) {
    parts_.snapshots.store()->discard_broken();
    throw Error(410, "snapshot_unreadable", error.what());
  }
}

std::string HandoverRoutes::import_copy(const Call& call, std::string_view body) {
  std::optional<ConversationCopy> copy = ConversationCopy::decode(body);
  if (!copy || (!copy->tenant.empty() && !is_word(copy->tenant, "_.-")))
    throw Error(400, "invalid_request", "the body is not a conversation that this release can read");
  if (parts_.activity.draining) throw Error(503, "draining", "warmline is shutting down");
  Adopted adopted = adopt(*copy, *call.model, parts_.hasher);
  router::Snapshot& snapshot = adopted.snapshot;
  if (call.head_only) snapshot.kind = router::MarkKind::shared_block;
  Prefill otherwise;
  if (call.head_only) {
    otherwise = parts_.prefiller.of_head(*copy, snapshot.used);
  } else {
    const std::shared_ptr<RecentConversation> turn = parts_.copier.enter(*copy, call.model, adopted.worker.get());
    if (!turn) throw Error(400, "invalid_request", "the conversation's options are too long");
    turn->front = call.keys;
    parts_.recent.note(turn);
    otherwise = parts_.prefiller.of_turn("move", turn);
  }

  if (snapshot.identity && parts_.catalog.find(snapshot.key)) return snapshot_is(Receipt::State::held);
  std::shared_ptr<const workers::Arriving> arriving;
  try {
    if (snapshot.identity)
      arriving = std::make_shared<const workers::Arriving>(parts_.snapshots, snapshot, adopted.manifest);
  } catch (const std::runtime_error& error) {
    log::warn("a snapshot from another host is refused: {}", error.what());
  }
  const std::scoped_lock lock(mutex_);
  for (const auto& [name, upload] : uploads_) {
    if (upload.arriving->snapshot.key == snapshot.key) return snapshot_is(Receipt::State::arriving);
  }
  if (!arriving || uploads_.size() >= most_uploads) {
    parts_.prefiller.add(call.model, std::move(otherwise));
    return snapshot_is(Receipt::State::unfit);
  }
  Receipt receipt{Receipt::State::wanted, arriving->name()};
  for (const auto& [offset, size] : arriving->held()) receipt.held.push_back({offset, size});
  uploads_.emplace(receipt.upload, Upload{call.keys.owner, arriving, call.model, std::move(otherwise), unix_now()});
  return receipt.encode();
}

std::string HandoverRoutes::recover(const Call& call) const {
  using workers::host::Arrival;
  if (parts_.activity.draining) throw Error(503, "draining", "warmline is shutting down");
  const Arrival arrival =
      parts_.remote != nullptr ? parts_.remote->resumer.recover(call.model, call.keys) : Arrival::failed;
  if (arrival == Arrival::failed) throw not_here();
  return snapshot_is(arrival == Arrival::snapshot ? Receipt::State::held : Receipt::State::unfit);
}

void HandoverRoutes::write(const Call& call, std::string_view piece) {
  std::unique_lock lock(mutex_);
  const auto found = uploads_.find(call.upload);
  if (found == uploads_.end() || found->second.owner != call.keys.owner || found->second.is_finishing) throw not_here();
  found->second.touched = unix_now();
  const std::shared_ptr<const workers::Arriving> arriving = found->second.arriving;
  lock.unlock();
  const std::uint64_t bytes = arriving->snapshot.bytes;
  if (call.offset > bytes || piece.size() > bytes - call.offset) throw not_here();
  try {
    arriving->write(call.offset, piece);
  } catch (const std::runtime_error& error) {
    throw Error(507, "disk_full", error.what());
  }
}

std::string HandoverRoutes::finish(const Call& call) {
  const std::string& staging = call.upload;
  std::unique_lock lock(mutex_);
  const auto found = uploads_.find(staging);
  if (found == uploads_.end() || found->second.owner != call.keys.owner ||
      std::exchange(found->second.is_finishing, true))
    throw not_here();
  Upload upload = found->second;
  lock.unlock();
  const ScopeExit end([&] {
    const std::scoped_lock again(mutex_);
    uploads_.erase(staging);
    finished_.notify_all();
  });
  try {
    upload.arriving->finish();
    return snapshot_is(Receipt::State::held);
  } catch (const std::runtime_error& error) {
    log::warn("a snapshot from another host is refused: {}", error.what());
  }
  parts_.prefiller.add(upload.model, std::move(upload.otherwise));
  return snapshot_is(Receipt::State::unfit);
}

void HandoverRoutes::end_uploads(const router::Selection* selection) {
  std::unique_lock lock(mutex_);
  const auto is_finishing = [](const auto& entry) { return entry.second.is_finishing; };
  if (selection != nullptr) finished_.wait(lock, [&] { return std::ranges::none_of(uploads_, is_finishing); });
  std::erase_if(uploads_, [&](const auto& entry) {
    const Upload& upload = entry.second;
    const router::Snapshot& snapshot = upload.arriving->snapshot;
    if (selection != nullptr ? !selection->matches(snapshot.tenant, snapshot.model, snapshot.used)
                             : upload.is_finishing || unix_now() - upload.touched < upload_patience)
      return false;
    upload.arriving->give_up();
    if (selection == nullptr) parts_.prefiller.add(upload.model, upload.otherwise);
    return true;
  });
}

}  // namespace warmline::proxy
