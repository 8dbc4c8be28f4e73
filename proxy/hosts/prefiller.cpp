#include "proxy/hosts/prefiller.hpp"

#include <algorithm>

#include "base/clock.hpp"
#include "router/queue/deferral.hpp"
#include "telemetry/metric_names.hpp"

namespace warmline::proxy {

// Its next request has reached a worker, and may still be under way.
bool Prefiller::has_gone_on(const RecentConversation& turn) const {
  if (!recent_.is_latest(turn)) return true;
  router::Index::Scope records(homes_.index, turn.tenant, turn.model, unix_now());
  return turn.reply && records.find(turn.reply).value_or(router::Record()).continued;
}

Prefill Prefiller::of_turn(std::string_view reason, const SharedRecent& turn) const {
  const auto submission = [this, turn, reason](const SharedModel& model, const Cancelled& cancelled) {
    // A turn that the crash interrupted has found a worker by itself.
    const bool is_needed = reason == "crash" ? !has_gone_on(*turn) : recent_.is_latest(*turn);
    const auto copy = is_needed ? copier_.copy(*turn, *model, false) : std::nullopt;
    return copy ? std::optional(copier_.next_prompt(*copy, model, false, cancelled)) : std::nullopt;
  };
  return {reason, {turn->tenant, turn->used}, submission, turn};
}

Prefill Prefiller::of_head(ConversationCopy head, Seconds used) const {
  const auto kept = std::make_shared<const ConversationCopy>(std::move(head));
  const auto submission = [this, kept](const SharedModel& model, const Cancelled& cancelled) {
    return copier_.next_prompt(*kept, model, true, cancelled);
  };
  return {"join", {kept->tenant, used}, submission};
}

Prefill Prefiller::of_tokens(const router::Snapshot& snapshot) {
  const auto submission = [scope = snapshot.scope, tokens = snapshot.tokens](const SharedModel&, const Cancelled&) {
    return workers::Submission{
        .route = {.scope = scope, .prompt = {.tokens = tokens, .history_end = tokens->size()}, .continues = true}};
  };
  return {"upgrade", {snapshot.tenant, snapshot.used}, submission};
}

void Prefiller::add(const SharedModel& model, Prefill prefill) const {
  if (!homes_.settings->handover.prefill) return;
  router::IdleWork work = prefill.work;
  work.run = [this, weak = std::weak_ptr(model), prefill = std::move(prefill)](const router::IdleWork& self,
                                                                               const Cancelled& is_dropped) {
    const SharedModel its_model = weak.lock();
    if (!its_model || its_model->is_retired || !homes_.settings->handover.prefill) return true;
    try {
      const Result result = attempt(its_model, prefill, self, [&] { return pool_.is_stopping() || is_dropped(); });
      if (result == Result::held && prefill.arrived) prefill.arrived();
      return result != Result::later;
    } catch (const Error& error) {
      if (error.fault() == Fault::cancelled) return false;
      homes_.metrics.add(metric::cache_failures, {"ahead"});
      return true;
    }
  };
  model->scheduler->add_idle_work(std::move(work));
}

void Prefiller::purge(const Model& model, const router::Selection& selection) {
  constexpr Seconds poll{0.01};
  const auto matches = [&](const router::IdleWork& work) {
    return selection.matches(work.tenant, model.name(), work.used);
  };
  while (model.scheduler->drop_idle_work(matches)) pause(poll);
}

Prefiller::Result Prefiller::attempt(const SharedModel& model, const Prefill& prefill, const router::IdleWork& work,
                                     const Cancelled& cancelled) const {
  std::optional<workers::Submission> submission = prefill.prompt(model, cancelled);
  if (!submission || submission->route.whole_worker) return Result::given_up;
  router::RouteRequest& route = submission->route;
  const bool has_tokens = route.prompt.tokens != nullptr;
  const auto is_covered_by = [&](std::size_t held) { return held + router::few_tokens >= route.prompt.size(); };
  if (has_tokens && route.prompt.size() < homes_.settings->snapshots.min_tokens) return Result::given_up;
  // A worker that drains, is lost or has no part in this work may hold it too.
  const bool is_for_any = !work.owed_by && !work.only;
  if (has_tokens && is_for_any && is_covered_by(model->scheduler->held_tokens(route))) return Result::held;
  // Without Valkey, replicas will look for it where they would have placed it themselves.
  std::optional<HomeSearch> search;
  if (prefill.turn && homes_.cluster.has_replicas && !has_tokens) {
    search.emplace(homes_, *model, *submission->conversation->request, model->settings->tuning->drift);
    route.home = search->home();
  }

  const std::optional<router::SharedLease> leased = model->scheduler->lease_for_idle_work(work, route);
  const router::SharedLease lease = leased.value_or(nullptr);
  const SharedWorker worker = lease ? model->worker_at(lease->grant.worker) : nullptr;
  if (!worker) return leased ? Result::later : Result::given_up;
  if (has_tokens && lease->grant.slot && is_covered_by(lease->grant.slot->plan.resume)) {
    lease->untouched = true;
    return Result::held;
  }
  const auto gives_way = [&] { return lease->is_in_the_way(steady_now()) || cancelled(); };
  const std::shared_ptr<const workers::Engine> engine = worker->engine();
  const std::size_t tokens = engine->prefill_ahead(lease, *submission, work.tenant, gives_way);
  if (tokens > 0) homes_.metrics.add(metric::prefills_ahead, {model->name(), prefill.reason});
  if (search && !lease->untouched && !has_gone_on(*prefill.turn)) search->note_prefill(*engine);
  if (!has_tokens && !lease->untouched) book(prefill, *submission, *engine, lease->grant.rank, tokens);
  return tokens > 0 || (!has_tokens && !lease->untouched) ? Result::held : Result::given_up;
}

// Slots show what they hold. For any other engine, the index leads the next turn there, and says what was no saving.
void Prefiller::book(const Prefill& prefill, const workers::Submission& submission, const workers::Engine& engine,
                     std::size_t rank, std::size_t tokens) const {
  const workers::Conversation& conversation = *submission.conversation;
  const router::History& history = conversation.history.value();
  const Key key =
      prefill.turn ? prefill.turn->tail() : history.links()[std::max<std::size_t>(history.head_size(), 1) - 1].key;
  std::optional<router::Record> record = conversation.records->find(key);
  if (!record) return;
  record->worker = engine.endpoint->id;
  record->slot = static_cast<std::uint32_t>(rank);
  record->process = engine.process();
  record->ordered = static_cast<std::uint32_t>(tokens);
  conversation.records->put(key, *record);
  if (!prefill.turn || !recent_.is_latest(*prefill.turn)) return;
  auto moved = std::make_shared<RecentConversation>(*prefill.turn);
  moved->worker = engine.endpoint->id;
  recent_.note(std::move(moved));
}

}  // namespace warmline::proxy
