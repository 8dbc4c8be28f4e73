#include "proxy/handover/change_watch.hpp"

#include <algorithm>
#include <cmath>

#include "base/clock.hpp"
#include "base/scope_exit.hpp"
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

}  // namespace

void ChangeWatch::tick() {
  std::erase_if(workers_, [](const auto& entry) { return entry.first->membership == Membership::removed; });
  for (const SharedModel& model : fleet_.all_models()) {
    const Model::Workers members = model->workers();
    for (const SharedWorker& worker : *members) {
      const std::shared_ptr<const workers::Engine> engine = worker->engine();
      if (!config().handover.enabled) worker->owes_handover = false;
      if (!engine || !config().handover.enabled) continue;
      std::shared_ptr<Seen>& seen = workers_[worker];
      if (!seen) seen = std::make_shared<Seen>();
      if (worker->takes_turns() && std::exchange(seen->engine, engine).lock() != engine) see_to_joining(model, worker);
      see_to_leaving(model, worker, seen);
    }
    if (config().handover.enabled) redo_void_snapshots(model);
  }
}

void ChangeWatch::see_to_leaving(const SharedModel& model, const SharedWorker& worker,
                                 const std::shared_ptr<Seen>& seen) {
  if (seen->is_moving) return;
  const auto is_leaving = [worker] { return worker->owes_handover || worker->engine()->is_leaving(); };
  if (!is_leaving()) {
    seen->has_begun = false;
  } else if (seen->has_begun) {
    if (prefiller_.is_working_for(*worker)) return;
    worker->owes_handover = false;
    seen->has_begun = is_leaving();
  } else if (mover_.can_give(*worker)) {
    seen->is_moving = seen->has_begun = true;
    pool_.post([this, model, worker, seen, is_leaving] {
      const ScopeExit done([&] { seen->is_moving = false; });
      const Stopwatch watch;
      mover_.empty(*model, worker, [&] {
        return !is_leaving() || pool_.is_stopping() || Seconds(watch.seconds()) > config().timeouts.drain;
      });
    });
  } else if (scheduler_.is_drained(worker->endpoint->index)) {
    seen->has_begun = true;
    if (model->has_substitute(*worker) && !shares_snapshots(*model, *worker)) prefill_elsewhere(model, *worker);
  }
}

void ChangeWatch::prefill_elsewhere(const SharedModel& model, const Worker& worker) {
  double room = 0;
  for (const router::WorkerLoad& load : scheduler_.loads(model->index)) {
    const router::WorkerShape shape = scheduler_.worker(load.worker).shape;
    room +=
        shape.kv_tokens == 0 ? INFINITY : share_of_other_caches * static_cast<double>(shape.kv_tokens * shape.ranks);
  }
  std::size_t count = 0;
  for (const SharedRecent& turn :
       recent_.select([&](const RecentConversation& each) { return each.worker == worker.endpoint->id; })) {
    room -= static_cast<double>(turn->tokens);
    if (room < 0 || ++count > config().handover.max_prefills) break;
    prefiller_.add({.model = model,
                    .reason = "drain",
                    .used = turn->used,
                    .turn = turn,
                    .tenant = turn->tenant,
                    .owed_by = &worker});
  }
}

void ChangeWatch::see_to_joining(const SharedModel& model, const SharedWorker& worker) {
  if (!model->has_substitute(*worker) || shares_snapshots(*model, *worker)) return;
  if (mover_.can_give(*worker)) {
    return pool_.post(
        [this, model, worker] { mover_.copy_common_prompts(*model, worker, [this] { return pool_.is_stopping(); }); });
  }
  const auto is_its = [&](const RecentConversation& turn) { return turn.model == model->name(); };
  for (const SharedRecent& turn : RecentConversations::with_common_heads(recent_.select(is_its))) {
    if (std::optional<ConversationCopy> head = copier_.copy(*turn, *model, true)) {
      prefiller_.add({.model = model,
                      .reason = "join",
                      .used = turn->used,
                      .head = std::make_shared<const ConversationCopy>(std::move(*head)),
                      .tenant = turn->tenant,
                      .only = worker});
    }
  }
}

// Their tokens are still right, unless the template or the vocabulary has changed too.
void ChangeWatch::redo_void_snapshots(const SharedModel& model) {
  std::set<Key> identities;
  std::set<std::string> templates{""};  // a snapshot of the first release names none
  const Model::Workers members = model->workers();
  for (const SharedWorker& worker : *members) {
    if (!worker->checked) return;
    const std::shared_ptr<const workers::Engine> engine = worker->engine();
    if (!engine || !engine->profile().identity) continue;
    if (!engine->portable_identity()) return;  // its weights may yet turn out to be those of the old snapshots
    identities.insert(engine->profile().identity);
    templates.insert(engine->profile().template_id);
  }
  if (identities.empty() || std::exchange(identities_[model->name()], identities) == identities) return;

  std::vector<router::Snapshot> all = scheduler_.snapshots();
  std::erase_if(all, [&](const router::Snapshot& snapshot) {
    return snapshot.model != model->name() ||
           snapshot.scope != scope_of(copier_.parser.hasher, snapshot.tenant, snapshot.model);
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
    if (count == config().handover.max_prefills) break;
    if (identities.contains(snapshot.identity) || !templates.contains(snapshot.template_id) ||
        text_prefix(tokens) < tokens.size())
      continue;
    if (snapshot.kind != router::MarkKind::frontier || std::ranges::any_of(covered, covers)) continue;
    covered.push_back(&snapshot);
    ++count;
    prefiller_.add({.model = model,
                    .reason = "upgrade",
                    .used = snapshot.used,
                    .tenant = snapshot.tenant,
                    .tokens = snapshot.tokens});
  }
  if (count > 0 && config().handover.prefill)
    log::info("model {}: {} conversations were saved by another engine, and will be prefilled again in idle time",
              model->name(), count);
}

}  // namespace warmline::proxy
