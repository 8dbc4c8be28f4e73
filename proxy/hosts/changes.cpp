#include "proxy/hosts/changes.hpp"

#include <algorithm>
#include <cmath>
#include <set>

#include "base/clock.hpp"
#include "router/queue/deferral.hpp"
#include "telemetry/log.hpp"

namespace warmline::proxy {
namespace {

// Of what the other workers' caches hold. More would push their own conversations out.
constexpr double share_of_other_caches = 0.5;

bool shares_snapshots(const Model& model, const Worker& worker) {
  const Key identity = worker.engine()->profile().identity;
  return identity && std::ranges::any_of(*model.workers(), [&](const SharedWorker& other) {
           return other.get() != &worker && other->takes_turns() && other->engine()->profile().identity == identity;
         });
}

// The conversations in its slots are handed over if they are saved. Its earlier ones were saved as they left their
// slots.
void count_saved(const Model& model, Worker& worker, const router::Catalog& catalog, std::size_t min_tokens) {
  const router::WorkerState state = worker.state();
  for (const router::Slot& slot : state.slots) {
    const router::Frontier& frontier = slot.frontier;
    if (frontier.size() < min_tokens) continue;
    const router::Restorable saved = catalog.lookup(frontier.scope, state.shape.identity, *frontier.tokens,
                                                    model.settings->rules, state.shape.restored_rewind, unix_now());
    ++worker.handover.conversations;
    if (saved.shared + router::few_tokens >= frontier.size()) ++worker.handover.handed_over;
  }
}

// The first of these turns, as many as the workers in service have room for.
std::vector<SharedRecent> those_that_fit(const Model& model, std::vector<SharedRecent> turns, std::size_t most) {
  double room = 0;
  model.scheduler->visit_workers([&](const router::WorkerState& other) {
    const std::size_t tokens = other.shape.kv_tokens * other.shape.ranks;
    if (other.shape.prefills_ahead)
      room += tokens == 0 ? INFINITY : share_of_other_caches * static_cast<double>(tokens);
  });
  std::size_t count = 0;
  while (count < std::min(most, turns.size()) && (room -= static_cast<double>(turns[count]->tokens)) >= 0) ++count;
  turns.resize(count);
  return turns;
}

}  // namespace

void Changes::hand_over(const SharedModel& model, const SharedWorker& worker) const {
  if (Mover::can_give(*worker)) {
    const Stopwatch watch;
    return mover.empty(*model, worker, [&] {
      const bool is_leaving = worker->status().owes_handover || worker->engine()->is_leaving();
      return !is_leaving || pool.is_stopping() || Seconds(watch.seconds()) > settings->timeouts.drain;
    });
  }
  if (shares_snapshots(*model, *worker)) return count_saved(*model, *worker, catalog, settings->snapshots.min_tokens);
  std::vector<SharedRecent> turns =
      recent.select([&](const RecentConversation& turn) { return turn.worker == worker->endpoint->id; });
  worker->handover.conversations = turns.size();
  if (!model->has_substitute(*worker)) return;
  for (const SharedRecent& turn : those_that_fit(*model, std::move(turns), settings->handover.max_prefills)) {
    Prefill prefill = prefiller.of_turn("drain", turn);
    prefill.work.owed_by = worker->index();
    // The worker keeps the scheduler, which keeps this job.
    prefill.arrived = [weak = std::weak_ptr(worker)] {
      if (const SharedWorker owner = weak.lock()) ++owner->handover.handed_over;
    };
    prefiller.add(model, std::move(prefill));
  }
}

void Changes::recover(const SharedModel& model, const SharedWorker& worker) const {
  if (mover.recover(*model, worker, [this] { return pool.is_stopping(); })) return;
  const auto is_active_there = [&, now = unix_now()](const RecentConversation& turn) {
    return turn.worker == worker->endpoint->id && now - turn.used <= active_time;
  };
  for (const SharedRecent& turn :
       those_that_fit(*model, recent.select(is_active_there), settings->handover.max_prefills)) {
    Prefill prefill = prefiller.of_turn("crash", turn);
    prefill.work.owed_by = worker->index();
    prefiller.add(model, std::move(prefill));
  }
}

// A few only, the latest last, since they push each other out of the engine's memory.
void Changes::read_back(const SharedModel& model, const Worker& worker) const {
  constexpr std::size_t most = 4;
  const auto is_active_there = [&, now = unix_now()](const RecentConversation& turn) {
    return turn.worker == worker.endpoint->id && now - turn.used <= active_time;
  };
  const std::vector<SharedRecent> turns = recent.select(is_active_there);
  for (std::size_t i = std::min(most, turns.size()); i-- > 0;) {
    const std::optional<ConversationCopy> copy = copier.copy(*turns[i], *model, false);
    try {
      if (copy)
        worker.engine()->prefetch(copier.next_prompt(*copy, model, false, [this] { return pool.is_stopping(); }));
    } catch (const Error&) {
      return;  // their turns will read them
    }
  }
}

void Changes::welcome(const SharedModel& model, const SharedWorker& worker) const {
  if (worker->engine()->profile().prefetches && settings->handover.prefill) read_back(model, *worker);
  if (!model->has_substitute(*worker) || shares_snapshots(*model, *worker)) return;
  if (Mover::can_give(*worker)) return mover.copy_common_prompts(*model, worker, [this] { return pool.is_stopping(); });
  if (!worker->state().shape.prefills_ahead) return;
  const auto is_its = [&](const RecentConversation& turn) { return turn.model == model->name(); };
  for (const SharedRecent& turn : RecentConversations::with_common_heads(recent.select(is_its))) {
    std::optional<ConversationCopy> head = copier.copy(*turn, *model, true);
    if (!head) continue;
    Prefill prefill = prefiller.of_head(std::move(*head), turn->used);
    prefill.work.only = worker->index();
    prefiller.add(model, std::move(prefill));
  }
}

// Their tokens are still right, unless the template or the vocabulary has changed too.
void Changes::redo_snapshots(const SharedModel& model) const {
  std::set<Key> identities;
  std::set<std::string> templates{""};  // a snapshot of the first release names none
  const Model::Workers members = model->workers();
  for (const SharedWorker& worker : *members) {
    const std::shared_ptr<const workers::Engine> engine = worker->engine();
    if (!engine || !engine->profile().identity) continue;
    identities.insert(engine->profile().identity);
    templates.insert(engine->profile().template_id);
  }
  std::vector<router::Snapshot> all = catalog.list();
  std::erase_if(all, [&](const router::Snapshot& snapshot) {
    return snapshot.model != model->name() ||
           snapshot.scope != scope_of(copier.hasher, snapshot.tenant, snapshot.model);
  });
  std::ranges::sort(all, std::greater(), &router::Snapshot::used);
  std::vector<const router::Snapshot*> covered;  // by a sound snapshot, or by a job
  for (const router::Snapshot& snapshot : all) {
    if (identities.contains(snapshot.identity)) covered.push_back(&snapshot);
  }
  std::size_t count = 0;
  for (const router::Snapshot& snapshot : all) {
    const Tokens& tokens = *snapshot.tokens;
    const auto covers = [&](const router::Snapshot* other) {
      return other->scope == snapshot.scope && common_prefix(*other->tokens, tokens) == tokens.size();
    };
    if (count == settings->handover.max_prefills) break;
    if (identities.contains(snapshot.identity) || !templates.contains(snapshot.template_id) ||
        text_prefix(tokens) < tokens.size())
      continue;
    if (snapshot.kind != router::MarkKind::frontier || std::ranges::any_of(covered, covers)) continue;
    covered.push_back(&snapshot);
    ++count;
    prefiller.add(model, Prefiller::of_tokens(snapshot));
  }
  if (count > 0 && settings->handover.prefill)
    log::info(
        "model {}: {} conversations were saved with another engine build or other weights, and will be prefilled again "
        "in idle time",
        model->name(), count);
}

}  // namespace warmline::proxy
