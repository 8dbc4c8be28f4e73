#include "workers/llama/slot_runner.hpp"

#include "base/clock.hpp"
#include "base/scope_exit.hpp"
#include "router/queue/deferral.hpp"
#include "telemetry/log.hpp"
#include "telemetry/metric_names.hpp"

namespace warmline::workers::llama {
namespace {

// A settle that is nearly done is worth finishing, even when a request waits.
constexpr double settle_grace_s = 0.1;
// A settle of so few tokens is slow only behind another slot's batch, which a request would wait for too. Giving it
// up leaves the slot's end unknown, and a save then has to prefill the last reply again.
constexpr std::size_t slight_settle = 8;
// A frontier that was left further behind than this is saved only as far as the slot has it.
constexpr std::size_t max_unsettled = 1024;
constexpr auto file_timeout = std::chrono::minutes(10);

void count_ordered(const LlamaEngine& engine, std::string_view purpose, std::size_t tokens) {
  engine.services.metrics.add(metric::ordered_tokens, {engine.endpoint->model->config.name, purpose},
                              static_cast<double>(tokens));
}

class SlotRunner {
 public:
  // `user` is null for upkeep.
  SlotRunner(const LlamaEngine& engine, router::Lease& lease, router::SlotLease& slot, const SlotUser* user,
             Cancelled cancelled, OnPrefill on_prefill = {})
      : engine_(engine),
        snapshots_(engine.services.snapshots),
        lease_(lease),
        slot_(slot),
        user_(user),
        cancelled_(std::move(cancelled)),
        on_prefill_(std::move(on_prefill)),
        options_{engine.services.settings->timeouts.worker_first_token} {
    // Saving the old frontier is not the new request's to cancel.
    if (user == nullptr) options_.cancelled = cancelled_;
  }

  void run(SlotMachine& machine) {
    SlotEvent event;
    std::exception_ptr abort;
    while (const std::optional<SlotAction> action = machine.next(event)) {
      try {
        event = perform(*action, machine.frontier());
      } catch (const Error& error) {
        event = {error.fault() == Fault::declined ? SlotEvent::Kind::refused : SlotEvent::Kind::aborted};
        if (event.kind == SlotEvent::Kind::aborted) abort = std::current_exception();
        if (!abort) report(action->kind == SlotAction::Kind::scrub ? "clear" : machine.stage(), error);
      }
    }
    slot_.frontier = machine.frontier();
    if (abort) std::rethrow_exception(abort);
  }

  // Of the prefills for the user.
  [[nodiscard]] double prefill_seconds() const { return prefill_s_; }

 private:
  static SlotEvent event_of(std::optional<router::Reason> failure) {
    return failure ? SlotEvent{.kind = SlotEvent::Kind::unfit, .reason = *failure} : SlotEvent();
  }

  SlotEvent perform(const SlotAction& action, const router::Frontier& frontier) {
    using enum SlotAction::Kind;
    switch (action.kind) {
      case find_room:
        return {snapshots_.has_room(engine_.can.identity, action.count) ? SlotEvent::Kind::done
                                                                        : SlotEvent::Kind::unfit};
      case prefill:
        return prefill_slot(action, frontier);
      case save:
        if (!announced_) begin_fetch(true);
        save_slot(action, frontier);
        break;
      case announce:
        announce_user();
        break;
      case verify: {
        const Stopwatch watch;
        begin_fetch(false);
        const std::optional<router::Reason> failure = snapshots_.await(*fetch_, cancelled_);
        awaited_s_ = watch.seconds();
        return event_of(failure);
      }
      case scrub:  // never cancelled, or the slot might keep another conversation's checkpoints
        engine_.client.scrub({slot_.index, user_->adapters}, {options_.timeout});
        count_ordered(engine_, "clear", 1);
        break;
      case restore:
        return event_of(restore_slot(*slot_.plan.restore));
    }
    return {};
  }

  // The plan's file is put together while the engine saves. Sooner, that would slow a prefill on the CPU.
  void begin_fetch(bool beside_save) {
    if (fetch_ || user_ == nullptr || user_->refuses_cache || !slot_.plan.restore) return;
    fetch_ = snapshots_.fetch(*slot_.plan.restore, engine_.can.reach(), beside_save);
  }

  SlotEvent prefill_slot(const SlotAction& action, const router::Frontier& frontier) {
    const SlotRef slot{slot_.index, frontier.adapters};
    const TokenSpan tokens = TokenSpan(*action.tokens).first(action.count);
    const OnPrefill on_prefill = announced_ ? on_prefill_ : nullptr;
    const Prefilled result = action.reuses ? engine_.client.prefill(slot, tokens, options_, on_prefill)
                                           : engine_.client.prefill_afresh(slot, tokens, options_, on_prefill);
    count_ordered(engine_, action.purpose, result.evaluated);
    if (announced_) prefill_s_ += result.seconds;
    return {.cached = result.cached, .evaluated = result.evaluated};
  }

  // What an image became depends on the projector too, whose file may be unknown.
  [[nodiscard]] Key kv_key(Key scope, TokenSpan tokens, std::size_t position) const {
    Digest key = kv_digest(engine_.services.hasher, scope, engine_.can.identity, tokens, position);
    if (text_prefix(tokens) < tokens.size()) key.add(engine_.can.slot.sight);
    return key.key();
  }

  [[nodiscard]] std::vector<std::size_t> saved_checkpoints(const router::Frontier& frontier) const {
    if (!engine_.can.slot.restores_checkpoints) return {};
    const std::span kept =
        std::span(frontier.checkpoints).last(std::min(frontier.checkpoints.size(), engine_.can.checkpoints));
    return {kept.begin(), kept.end()};
  }

  void save_slot(const SlotAction& action, const router::Frontier& frontier) {
    const ModelSettings& model = *engine_.endpoint->model;
    const TokenSpan tokens =
        TokenSpan(action.tokens ? *action.tokens : *frontier.tokens).first(action.count + model.rules.lookahead());
    snapshots_.save({.key = kv_key(frontier.scope, tokens, action.count),
                     .scope = frontier.scope,
                     .identity = engine_.can.identity,
                     .tenant = frontier.tenant,
                     .model = model.config.name,
                     .tokens = std::make_shared<const Tokens>(tokens.begin(), tokens.end()),
                     .position = action.count,
                     .kind = action.mark,
                     .used = unix_now(),
                     .checkpoints = saved_checkpoints(frontier),
                     .template_id = engine_.can.chat.id,
                     .ordered = frontier.is_ahead ? frontier.ordered : 0},
                    engine_.can.reach(), lease_, [&](const std::string& file) {
                      const Moved moved = engine_.client.save(slot_.index, file, action.count, {file_timeout});
                      engine_.require_same_process();
                      return moved;
                    });
  }

  std::optional<router::Reason> restore_slot(const router::Snapshot& snapshot) {
    engine_.require_same_process();
    if (snapshot.identity != engine_.can.identity) throw worker_changed();
    const bool has_images = text_prefix(*snapshot.tokens) < snapshot.tokens->size();
    if (has_images && snapshot.key != kv_key(snapshot.scope, *snapshot.tokens, snapshot.position))
      return router::Reason::restore_failed;
    const SnapshotManager::SharedFetch fetched = std::move(fetch_);
    return snapshots_.restore(*fetched, lease_, awaited_s_, [&](const std::string& file) {
      return engine_.client.restore(slot_.index, file, snapshot.position, {file_timeout});
    });
  }

  void announce_user() {
    router::Frontier coming{.scope = user_->scope, .tenant = user_->tenant};
    if (user_->prompt.tokens) coming.started(user_->prompt, engine_.can.slot.micro_batch);
    lease_.publish(coming, router::Phase::serving);
    options_.cancelled = cancelled_;
    announced_ = true;
  }

  void report(std::string_view stage, const Error& error) const {
    engine_.services.metrics.add(metric::cache_failures, {stage});
    log::warn("worker {}: cannot {} slot {}: {}", engine_.endpoint->name, stage, slot_.index, error.what());
  }

  const LlamaEngine& engine_;
  SnapshotManager& snapshots_;
  router::Lease& lease_;
  router::SlotLease& slot_;
  const SlotUser* user_;
  Cancelled cancelled_;
  OnPrefill on_prefill_;  // for the user's prompt
  CallOptions options_;
  SnapshotManager::SharedFetch fetch_;  // of the plan's snapshot
  double awaited_s_ = 0;
  double prefill_s_ = 0;
  bool announced_ = false;
};

void save_frontier(const LlamaEngine& engine, router::Lease& lease, router::SlotLease& slot) {
  SlotMachine machine = SlotMachine::saving(slot.frontier, slot_rules(engine), slot.plan.save.value_or(0));
  SlotRunner(engine, lease, slot, nullptr, {}).run(machine);
}

// Returns how it failed, if it did. Only the worker's own fault takes it out of service.
template <typename Work>
std::optional<Fault> in_background(const LlamaEngine& engine, Work work) {
  try {
    work();
    return std::nullopt;
  } catch (const Error& error) {
    if (error.is_outage()) engine.endpoint->mark_down(error.what());
    return error.fault();
  }
}

}  // namespace

SlotRules slot_rules(const LlamaEngine& engine) {
  static std::atomic<unsigned> machines = 0;
  constexpr unsigned guards_of_one = 7;
  const SlotProfile& slot = engine.can.slot;
  const Constraints apart = engine.constraints();
  return {.rewinds_freely = slot.rewinds_freely,
          .has_resume_rules = apart.has_resume_rules,
          .drafts = engine.drafts,
          .avoids_recall = slot.recalls() && apart.any(),
          .always_recalls = slot.ram_cache == RamCache::always,
          .recalls_shifted = slot.recalls() && slot.shifts,
          .guard_variant = guards_of_one * machines++,
          .traps = !slot.restores_checkpoints,
          .micro_batch = slot.micro_batch};
}

Prepared prepare_slots(const LlamaEngine& engine, router::Lease& lease, const SlotUser& user,
                       const Cancelled& cancelled, const OnPrefill& on_prefill) {
  for (router::SlotLease& evicted : lease.grant.evicted) save_frontier(engine, lease, evicted);
  if (!lease.grant.slot) return {};
  router::SlotLease& slot = *lease.grant.slot;
  // A request that is prefilled whole needs only the slot's last conversation out of its way.
  const router::Plan bare{.save = slot.plan.save, .clear = slot.plan.clear || slot.plan.restore};
  SlotMachine machine = user.refuses_cache ? SlotMachine::preparing(slot.frontier, slot_rules(engine), bare,
                                                                    {user.scope, user.tenant, user.adapters})
                                           : SlotMachine::preparing(slot.frontier, slot_rules(engine), slot.plan, user);
  SlotRunner runner(engine, lease, slot, &user, cancelled, on_prefill);
  runner.run(machine);
  return {machine.failure(), machine.reused_first(), runner.prefill_seconds()};
}

std::optional<Prefilled> guard_any_slot(const LlamaEngine& engine, const SlotUser& user, const Cancelled& cancelled,
                                        const OnPrefill& on_prefill) {
  const SharedTokens guard = guard_for(*user.prompt.tokens, slot_rules(engine).guard_variant);
  const CallOptions options{engine.services.settings->timeouts.worker_first_token, cancelled};
  Prefilled result;
  if (if_declined(
          [&] { result = engine.client.prefill({SlotRef::any, user.adapters}, *guard, options, on_prefill); })) {
    engine.services.metrics.add(metric::cache_failures, {"prepare"});
    return std::nullopt;
  }
  count_ordered(engine, "guard", result.evaluated);
  return result;
}

void settle(const LlamaEngine& engine, router::Lease& lease) {
  if (!lease.grant.slot) return;
  router::SlotLease& slot = *lease.grant.slot;
  router::Frontier& frontier = slot.frontier;
  const std::size_t held = frontier.held;
  const bool slight = frontier.length && *frontier.length <= held && frontier.stable <= held + slight_settle;
  const Stopwatch watch;
  const auto gives_way = [&] {
    return watch.seconds() > settle_grace_s && (engine.services.pool.is_stopping() || (!slight && lease.is_wanted()));
  };
  SlotMachine machine = SlotMachine::settling(frontier, slot_rules(engine));
  const auto fault = in_background(engine, [&] { SlotRunner(engine, lease, slot, nullptr, gives_way).run(machine); });
  if (fault == Fault::cancelled && frontier.stable > held + max_unsettled) frontier.stable = held;
}

std::size_t fill_slot(const LlamaEngine& engine, router::Lease& lease, const SlotUser& user, const SharedTokens& tokens,
                      const Cancelled& cancelled) {
  lease.untouched = true;
  if (!lease.grant.slot) return 0;
  router::SlotLease& slot = *lease.grant.slot;
  router::Frontier& frontier = slot.frontier;
  // A conversation that could not be saved is worth more than one that may not return.
  if (!engine.can.identity && frontier.size() > frontier.fork(*tokens) + router::few_tokens) return 0;
  lease.untouched = false;
  prepare_slots(engine, lease, user, cancelled);
  if (!frontier.scope) return 0;
  const std::size_t held = frontier.fork(*tokens);
  // Beside other requests it goes one batch at a time, since a prefill that is cut off may have to start over.
  constexpr std::size_t batch = 2048;
  const bool is_alone = engine.endpoint->scheduler->worker(lease.grant.worker).load() <= 1;
  const Cancelled stops = is_alone ? cancelled : [&] { return engine.services.pool.is_stopping(); };
  std::size_t end = held;
  do {
    const std::size_t start = std::exchange(end, is_alone ? tokens->size() : std::min(end + batch, tokens->size()));
    if (start > held && cancelled()) throw client_gone();
    frontier.expects(
        std::make_shared<const Tokens>(tokens->begin(), tokens->begin() + static_cast<std::ptrdiff_t>(end)), true,
        start);
    frontier.is_ahead = true;
    lease.publish(router::Phase::serving);
    const ScopeExit booking([&] { frontier.ordered = std::max(frontier.ordered, end - held); });
    SlotMachine machine = SlotMachine::settling(frontier, slot_rules(engine), "ahead");
    SlotRunner(engine, lease, slot, nullptr, stops).run(machine);
  } while (end < tokens->size() && frontier.is_exactly(end));
  if (!frontier.is_exactly(tokens->size())) return 0;
  slot.plan.save = tokens->size();
  if (engine.can.identity && tokens->size() >= engine.services.settings->snapshots.min_tokens)
    save_frontier(engine, lease, slot);
  return tokens->size() - held;
}

void run_upkeep(const LlamaEngine& engine, router::Lease& lease) {
  std::optional<router::SlotLease>& slot = lease.grant.slot;
  if (!slot || !slot->plan.save) return settle(engine, lease);
  in_background(engine, [&] { save_frontier(engine, lease, *slot); });
}

}  // namespace warmline::workers::llama
