#include "proxy/hosts/resumer.hpp"

#include <algorithm>

#include "router/queue/deferral.hpp"
#include "telemetry/log.hpp"
#include "telemetry/metric_names.hpp"

namespace warmline::proxy {
namespace {

using workers::host::Arrival;
using workers::remote::Tier;

constexpr Seconds lookup_patience{2};
constexpr Seconds resume_poll{0.02};

// A fetch that was expected to beat a prefill is given up once it has clearly lost.
Seconds patience_for(Seconds prefill) { return lookup_patience + (1.5 * prefill); }

Cancelled or_after(Seconds time, const Cancelled& cancelled) {
  return [&cancelled, end = steady_now() + time] { return steady_now() > end || cancelled(); };
}

// Of the worker that would be quickest.
Seconds prefill_time(const Model& model, std::size_t from, std::size_t to) {
  std::optional<Seconds> least;
  model.scheduler->visit_workers([&](const router::WorkerState& worker) {
    least = std::min(least.value_or(Seconds::max()), worker.speeds.prefill.time(from, to));
  });
  return least.value_or(Seconds());
}

}  // namespace

bool Resumer::lacks_transcript(const Model& model, const workers::Conversation& conversation) const {
  if (!conversation.history || !tier_.is_up() || !uses_remote_tier(model)) return false;
  const router::History& history = *conversation.history;
  const std::vector<router::ServedLink>& links = history.links();
  if (conversation.request->body.raw().size() < parts_.config.min_tokens) return false;
  // A first new link that is a reply may only have been respelled, and a last one is for the model to finish.
  const std::size_t first = std::max(history.known(), history.head_size()) + 1;
  for (std::size_t i = first; i + 1 < links.size(); ++i) {
    if (links[i].role == Role::assistant) return true;
  }
  return false;
}

Resumer::SharedStored Resumer::on_its_way(const Model& model, const router::RouteRequest& route) const {
  std::unique_lock lock(mutex_);
  const std::map<std::string, SharedStored> all = under_way_;
  lock.unlock();
  for (const auto& [name, stored] : all) {
    const std::size_t shared =
        stored->scope == route.scope ? common_prefix(stored->copy.snapshot.tokens, *route.prompt.tokens) : 0;
    if (router::is_own_state(route, shared) && shared > model.scheduler->held_tokens(route) + router::few_tokens)
      return stored;
  }
  return nullptr;
}

bool Resumer::lacks_state(const Model& model, const workers::Submission& submission, bool has_looked) const {
  const router::RouteRequest& route = submission.route;
  const std::optional<router::History>& history = submission.conversation->history;
  if (!history || !route.prompt.tokens || !uses_remote_tier(model)) return false;
  if (history->last_generated() && on_its_way(model, route)) return true;
  if (has_looked || !tier_.is_up() || history->departure() || history->held_tokens() < parts_.config.min_tokens)
    return false;
  const std::size_t held = model.scheduler->held_tokens(route);
  return !router::is_own_state(route, held) &&
         held + parts_.config.min_tokens <= std::min(history->held_tokens(), route.prompt.size());
}

Resumer::SharedStored Resumer::look_up(const Model& model, const Search& search, const Cancelled& cancelled) {
  try {
    std::optional<Tier::Found> found = tier_.is_up() ? search(or_after(lookup_patience, cancelled)) : std::nullopt;
    std::optional<ConversationCopy> copy = found ? copy_in(found->entry) : std::nullopt;
    if (!copy) return nullptr;
    found->entry.copy = std::string();
    const Key scope = adopt(*copy, model, parts_.copier.hasher).snapshot.scope;
    return std::make_shared<const Stored>(Stored{std::move(found->entry), std::move(*copy), scope});
  } catch (const workers::remote::Failure& failure) {
    if (failure.kind == workers::remote::Failure::Kind::damaged) {
      log::warn("a conversation did not come from the remote tier: {}", failure.what());
      parts_.metrics.add(metric::remote_resumes, {"failed"});
    } else if (!cancelled()) {
      tier_.mark_down(failure.kind == workers::remote::Failure::Kind::cancelled ? "it answers too slowly"
                                                                                : failure.what());
    }
  } catch (const std::runtime_error& error) {
    log::warn("a conversation in the remote tier cannot be read: {}", error.what());
  }
  return nullptr;
}

// A host that knows how the conversation opens has at least as much of it as an entry that only opens alike.
Resumer::SharedStored Resumer::look_up(const Model& model, const workers::Conversation& conversation,
                                       const Cancelled& cancelled) {
  const router::History& history = conversation.history.value();
  const workers::remote::Trail trail = parts_.trail_of(*conversation.request, model);
  const bool takes_kin = history.known() <= history.head_size();
  return look_up(model, [&](const Cancelled& is_over) { return tier_.find(trail, takes_kin, is_over); }, cancelled);
}

Resumer::SharedStored Resumer::fetch_transcript(const SharedModel& model, const workers::Conversation& conversation,
                                                const Cancelled& client_is_gone) {
  const Cancelled cancelled = tier_.until_purge(client_is_gone);
  SharedStored stored = look_up(*model, conversation, cancelled);
  try {
    if (stored) static_cast<void>(parts_.copier.enter(stored->copy, model, nullptr));
    return stored;
  } catch (const Error& error) {
    log::warn("a conversation in the remote tier cannot be read: {}", error.what());
    return nullptr;
  }
}

std::shared_ptr<void> Resumer::claim(const SharedStored& stored) {
  const std::scoped_lock lock(mutex_);
  if (!under_way_.emplace(stored->entry.name, stored).second) return nullptr;
  const auto end = [name = stored->entry.name](Resumer* self) {
    const std::scoped_lock again(self->mutex_);
    self->under_way_.erase(name);
    self->ended_.notify_all();
  };
  return {this, end};
}

void Resumer::join(const Stored& stored, Seconds patience, const Cancelled& cancelled) {
  const Cancelled is_over = or_after(patience, cancelled);
  std::unique_lock lock(mutex_);
  while (!ended_.wait(lock, [&] { return !under_way_.contains(stored.entry.name); }, resume_poll) && !is_over()) {
  }
}

std::string_view Resumer::fetch_if_quicker(const Model& model, const Stored& stored, const router::RouteRequest& route,
                                           bool has_turn, const Cancelled& cancelled) {
  const ConversationCopy::Snapshot& offered = stored.copy.snapshot;
  if (stored.scope != route.scope || !route.prompt.tokens) return "transcript";
  const std::size_t held = model.scheduler->held_tokens(route);
  std::size_t resume = std::min<std::size_t>(common_prefix(offered.tokens, *route.prompt.tokens), offered.position);
  if (resume <= held + router::few_tokens) return "transcript";
  // A new machine serves while it still hashes its weights.
  const Cancelled has_waited = or_after(patience_for(prefill_time(model, held, resume)) / 4, cancelled);
  while (is_hashing_weights(model) && !has_waited()) pause(resume_poll);
  const Adopted adopted = adopt(stored.copy, model, parts_.copier.hasher);
  if (!adopted.snapshot.identity) return "transcript";
  tier_.learn(stored.entry, adopted.manifest);

  const router::WorkerState worker = adopted.worker->state();
  if (has_turn && resume < offered.position && worker.shape.restored_rewind != router::Rewind::free)
    resume = router::last_checkpoint(offered.checkpoints, resume);
  workers::SnapshotStore& store = *parts_.snapshots.store();
  const workers::ChunkStore::Listed listed{store.domain_of(adopted.snapshot), adopted.manifest};
  const Seconds prefill = worker.speeds.prefill.time(held, resume);
  if (tier_.time_to_fetch(listed) + worker.speeds.restore.time(offered.position) >= prefill) return "transcript";
  try {
    const Cancelled is_over = or_after(patience_for(prefill), cancelled);
    parts_.snapshots.take_in(adopted.snapshot,
                             [&](const Descriptor& file) { tier_.fetch(stored.entry, listed, file, is_over); });
    return "snapshot";
  } catch (const std::runtime_error& error) {
    const auto* failure = dynamic_cast<const workers::remote::Failure*>(&error);
    const bool is_slow = failure != nullptr && failure->kind == workers::remote::Failure::Kind::cancelled;
    if (failure == nullptr) store.discard_broken();
    if (failure != nullptr && failure->kind == workers::remote::Failure::Kind::unreachable)
      tier_.mark_down(error.what());
    if (!cancelled())
      log::warn("a snapshot did not come from the remote tier: {}", is_slow ? "a prefill is quicker" : error.what());
    return "failed";
  }
}

bool Resumer::fetch_state(const Model& model, const workers::Submission& submission, SharedStored stored,
                          bool has_looked, const Cancelled& client_is_gone) {
  const Cancelled cancelled = tier_.until_purge(client_is_gone);
  const router::RouteRequest& route = submission.route;
  SharedStored coming = route.prompt.tokens ? on_its_way(model, route) : nullptr;
  if (!coming && !has_looked) stored = look_up(model, *submission.conversation, cancelled);
  if (!coming && !stored) return false;
  if (const std::shared_ptr<void> claimed = coming ? nullptr : claim(stored)) {
    const std::string_view outcome = fetch_if_quicker(model, *stored, route, true, cancelled);
    parts_.metrics.add(metric::remote_resumes, {outcome});
    return outcome == "snapshot";
  }
  const std::size_t held = model.scheduler->held_tokens(route);
  join(coming ? *coming : *stored, patience_for(prefill_time(model, held, route.prompt.size())), cancelled);
  return model.scheduler->held_tokens(route) > held;
}

Arrival Resumer::recover(const SharedModel& model, const workers::FrontKeys& keys) {
  const Cancelled cancelled = tier_.until_purge([this] { return parts_.pool.is_stopping(); });
  const workers::remote::Alias alias{model->name(), keys.owner, keys.opening, keys.request};
  const auto search = [&](const Cancelled& is_over) { return tier_.find(alias, is_over); };
  const SharedStored stored = uses_remote_tier(*model) ? look_up(*model, search, cancelled) : nullptr;
  if (!stored) return Arrival::failed;
  const std::shared_ptr<void> claimed = claim(stored);
  if (!claimed) join(*stored, patience_for(prefill_time(*model, 0, stored->copy.snapshot.position)), cancelled);

  const SharedWorker worker = adopt(stored->copy, *model, parts_.copier.hasher).worker;
  const std::shared_ptr<RecentConversation> turn = parts_.copier.enter(stored->copy, model, worker.get());
  if (!turn) return Arrival::failed;
  turn->front = keys;
  router::RouteRequest route;
  try {
    route = parts_.copier.next_prompt(stored->copy, model, false, cancelled).route;
  } catch (const Error&) {
    route = {};  // its next turn may still find its sampled text
  }
  if (claimed) {
    parts_.recent.note(turn);
    parts_.metrics.add(metric::remote_resumes, {fetch_if_quicker(*model, *stored, route, false, cancelled)});
  }
  // This also prefills what the snapshot lacks.
  if (claimed && !cancelled()) parts_.prefiller.add(model, parts_.prefiller.of_turn("move", turn));
  const bool has_state = route.prompt.tokens && router::is_own_state(route, model->scheduler->held_tokens(route));
  return has_state ? Arrival::snapshot : Arrival::transcript;
}

}  // namespace warmline::proxy
