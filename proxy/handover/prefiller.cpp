#include "proxy/handover/prefiller.hpp"

#include <algorithm>

#include "base/clock.hpp"
#include "base/scope_exit.hpp"
#include "router/queue/deferral.hpp"
#include "telemetry/log.hpp"
#include "telemetry/metric_names.hpp"

namespace warmline::proxy {
namespace {

constexpr std::size_t most_jobs = 1024;
constexpr Seconds drain_patience{5};  // without idle time, after which a drain waits no more

bool can_prefill(const workers::Profile& profile) { return profile.composes || profile.tokenizes; }

}  // namespace

void IdlePrefiller::add(Job job) {
  if (!placer_.settings->handover.prefill) return;
  const std::scoped_lock lock(mutex_);
  last_progress_ = unix_now();
  jobs_.insert(std::ranges::find_if(jobs_, [&](const Job& other) { return other.used < job.used; }), std::move(job));
  if (jobs_.size() > most_jobs) jobs_.pop_back();
}

bool IdlePrefiller::is_working_for(const Worker& worker) const {
  const std::scoped_lock lock(mutex_);
  const bool has_jobs = std::ranges::count(jobs_, &worker, &Job::owed_by) > 0;
  return working_for_ == &worker || (has_jobs && unix_now() - last_progress_ < drain_patience);
}

void IdlePrefiller::purge(const router::Selection& selection) {
  ++purges_;
  const ScopeExit done([this] { --purges_; });
  const std::scoped_lock lock(running_, mutex_);
  jobs_.remove_if([&](const Job& job) { return selection.matches(job.tenant, job.model->name(), job.used); });
}

std::vector<std::size_t> IdlePrefiller::idle_workers(const Job& job) const {
  std::vector<std::size_t> idle;
  if (scheduler_.queued() > 0) return idle;
  for (const router::WorkerLoad& load : scheduler_.loads(job.model->index)) {
    const SharedWorker worker = job.model->worker_at(load.worker);
    if (!worker || (job.only && job.only != worker) || load.requests + load.foreign > 0 || load.settings.only_prefills)
      continue;
    if (can_prefill(worker->engine()->profile())) idle.push_back(load.worker);
  }
  return idle;
}

void IdlePrefiller::run() {
  while (!pool_.is_stopping() && purges_ == 0) {
    const std::scoped_lock running(running_);
    std::list<Job> taken;
    {
      const std::scoped_lock lock(mutex_);
      jobs_.remove_if([&](const Job& job) {
        const bool is_stale = job.turn && !recent_.is_latest(*job.turn);
        return is_stale || job.model->is_retired || (job.only && job.only->membership != Membership::member) ||
               !placer_.settings->handover.prefill;
      });
      const auto next = std::ranges::find_if(jobs_, [&](const Job& job) { return !idle_workers(job).empty(); });
      if (next == jobs_.end()) return;
      working_for_ = next->owed_by;
      taken.splice(taken.end(), jobs_, next);
    }
    bool is_over = true;
    try {
      is_over = attempt(taken.front());
    } catch (const Error& error) {
      is_over = error.fault() != Fault::cancelled && error.status() != 429;
      if (is_over) placer_.metrics.add(metric::cache_failures, {"ahead"});
    }
    const std::scoped_lock lock(mutex_);
    working_for_ = nullptr;
    if (!is_over) return jobs_.splice(jobs_.begin(), taken);
    last_progress_ = unix_now();
  }
}

std::optional<workers::Prompt> IdlePrefiller::prompt_of(const Job& job) const {
  if (job.tokens) {
    return workers::Prompt{.route = {.model = job.model->index,
                                     .scope = scope_of(copier_.parser.hasher, job.tenant, job.model->name()),
                                     .prompt = {.tokens = job.tokens, .history_end = job.tokens->size()},
                                     .continues = true}};
  }
  const std::optional<ConversationCopy> copy = job.head ? *job.head : copier_.copy(*job.turn, *job.model, false);
  if (!copy) return std::nullopt;
  return copier_.next_prompt(*copy, job.model, job.head != nullptr, [this] { return pool_.is_stopping(); });
}

bool IdlePrefiller::attempt(const Job& job) {
  std::optional<workers::Prompt> prompt = prompt_of(job);
  if (!prompt || prompt->route.whole_worker) return true;
  router::RouteRequest& route = prompt->route;
  const Model& model = *job.model;
  const bool has_tokens = route.prompt.tokens != nullptr;
  if (has_tokens && route.prompt.size() < placer_.settings->snapshots.min_tokens) return true;
  // A worker that drains or has no part in this job may hold it too.
  const bool is_for_any = job.owed_by == nullptr && !job.only;
  if (has_tokens && is_for_any && scheduler_.held_tokens(route) + router::trifle >= route.prompt.size()) return true;

  const std::vector<std::size_t> idle = idle_workers(job);
  bool is_possible = false;
  for (const router::WorkerLoad& load : scheduler_.loads(model.index)) {
    // A slot that is not leased might be another conversation's.
    const bool is_fit = !has_tokens || scheduler_.worker(load.worker).pinned();
    is_possible = is_possible || is_fit;
    if (!is_fit || std::ranges::count(idle, load.worker) == 0) route.avoid.push_back(load.worker);
  }
  // Replicas will look for it where they would have placed it themselves.
  if (job.turn && placer_.cluster.has_replicas && !has_tokens) {
    workers::Prompt placed{.route = {.model = model.index}};
    Placement(placer_, model, *prompt->conversation->request, model.settings->tuning->drift).choose(placed);
    route.only = placed.route.only;
  }
  const router::SharedLease lease = scheduler_.admit(route, {}, nullptr).lease;
  const SharedWorker worker = lease ? model.worker_at(lease->grant.worker) : nullptr;
  if (!worker) return !is_possible || (!route.only && !idle.empty());
  if (has_tokens && lease->grant.slot && lease->grant.slot->plan.resume + router::trifle >= route.prompt.size())
    return lease->untouched = true;

  const auto is_needed = [&] {
    const std::vector<router::WorkerLoad> loads = scheduler_.loads(model.index);
    const auto own = std::ranges::find(loads, lease->grant.worker, &router::WorkerLoad::worker);
    return own == loads.end() || own->requests > 1 || scheduler_.queued() > 0 || pool_.is_stopping() || purges_ > 0;
  };
  const std::shared_ptr<const workers::Engine> engine = worker->engine();
  if (const std::size_t tokens = engine->prefill_ahead(lease, *prompt, job.tenant, is_needed); tokens > 0) {
    placer_.metrics.add(metric::prefills_ahead, {model.name(), job.reason});
    if (!has_tokens) book(job, *prompt, *engine, lease->grant.rank, tokens);
  }
  return true;
}

// Slots show what they hold. For any other engine, the index leads the next turn there, and says what was no saving.
void IdlePrefiller::book(const Job& job, const workers::Prompt& prompt, const workers::Engine& engine, std::size_t rank,
                         std::size_t tokens) const {
  const workers::Conversation& conversation = *prompt.conversation;
  const router::History& history = conversation.history.value();
  const Key key = job.turn ? job.turn->tail() : history.links()[std::max<std::size_t>(history.head_size(), 1) - 1].key;
  std::optional<router::Record> record = conversation.records->find(key);
  if (!record) return;
  record->worker = engine.endpoint->id;
  record->slot = static_cast<std::uint32_t>(rank);
  record->process = engine.process();
  record->ordered = static_cast<std::uint32_t>(tokens);
  conversation.records->put(key, *record);
  if (!job.turn || !recent_.is_latest(*job.turn)) return;
  auto moved = std::make_shared<RecentConversation>(*job.turn);
  moved->worker = engine.endpoint->id;
  recent_.note(std::move(moved));
}

}  // namespace warmline::proxy
