#include "proxy/cache/slot_work.hpp"

#include "proxy/clock.hpp"
#include "proxy/report/log.hpp"
#include "proxy/report/metric_names.hpp"
#include "workers/llama_engine.hpp"

namespace warmline::proxy {
namespace {

using router::Frontier;
using workers::EngineError;
using workers::TransportError;

// A settle that is nearly done is worth finishing, even when a request waits.
constexpr double settle_grace_s = 0.1;
// A settle of so few tokens is slow only behind another slot's batch, which a request would wait for too. Giving it
// up leaves the slot's end unknown, and a save then has to prefill the last reply again.
constexpr std::size_t slight_settle = 8;
// A frontier that was left further behind than this is saved only as far as the slot has it.
constexpr std::size_t max_unsettled = 1024;

bool is_fragile(const Probed& probed) { return !probed.profile.slot.rewinds_freely; }

// The engine's RAM cache knows neither tenants nor resume rules.
bool must_not_recall(const Core& core, const Backend& backend, const Probed& probed) {
  return probed.profile.slot.recalls() && (!core.live->tenants.empty() || backend.model.rules.restrictive());
}

// An engine that cannot rewind aborts on a prompt that ends where its slot or a checkpoint does. Prefilling the prompt
// with another ending first makes it part from the slot one token before its end.
SharedTokens guard_for(TokenSpan prompt) {
  static std::atomic<unsigned> guards = 0;  // two guards in a row must differ too
  Tokens bent(prompt.begin(), prompt.end());
  bent.back() = bent.back() == 1 ? 2 : 1;
  bent.push_back(static_cast<Token>(3 + (guards++ % 200)));
  return std::make_shared<const Tokens>(std::move(bent));
}

// Any slot of an engine that picks its own may hold a prompt that has been sent before.
bool may_trap_unleased(const Probed& probed, const Occupant& occupant) {
  return probed.engine() != nullptr && is_fragile(probed) && occupant.may_repeat;
}

bool guards_unleased(const Backend& backend, const Probed& probed, const Occupant& occupant) {
  return may_trap_unleased(probed, occupant) && !backend.contested && !occupant.whole_worker &&
         occupant.prompt.tokens && occupant.prompt.exact;
}

Prepared guard_unleased(Core& core, const Backend& backend, const Probed& probed, const Occupant& occupant,
                        const std::function<bool()>& cancelled) {
  try {
    const workers::Prefilled result =
        probed.engine()->prefill({workers::SlotRef::any, occupant.adapters}, *guard_for(*occupant.prompt.tokens),
                                 {core.live->timeouts.worker_first_token, cancelled});
    core.metrics.add(metric::ordered_tokens, {backend.model.config.name, "guard"},
                     static_cast<double>(result.evaluated));
    return {.reported = result.cached, .guarded = true, .ordered = result.evaluated};
  } catch (const EngineError&) {
    core.metrics.add(metric::cache_failures, {"prepare"});
    return {};
  }
}

class SlotWork {
 public:
  SlotWork(Core& core, std::size_t worker, router::SlotLease& slot)
      : core_(core),
        backend_(core.fleet.backend(worker)),
        probed_(backend_.probed()),
        slot_(slot),
        frontier_(slot.frontier),
        options_{.timeout = core.live->timeouts.worker_first_token} {
    if (probed_->engine() == nullptr)
      throw TransportError(TransportError::Kind::unreachable, "its engine was replaced");
  }

  // Saving the old frontier is not the new request's to cancel.
  void evict() {
    try {
      if (slot_.plan.save) save(*slot_.plan.save, router::MarkKind::frontier);
    } catch (const EngineError& error) {
      count_failure("save", error);
      slot_.plan.clear = true;
    }
  }

  Prepared prepare(const Occupant& occupant, const std::function<bool()>& cancelled) {
    Prepared prepared;
    reported_.reset();
    options_.cancelled = cancelled;
    try {
      prepared.failure = load(occupant);
      advance(occupant);
      prepared.reported = reported_;
    } catch (const EngineError& error) {
      count_failure("prepare", error);
      clear(occupant);
    }
    return prepared;
  }

  void save(std::size_t position, router::MarkKind kind) {
    if (!core_.vault.has_room(*probed_, position)) return;
    hold(frontier_.tokens, position, "save");
    core_.vault.save(backend_, *probed_, slot_, position, kind);
  }

  void settle(const Lease& lease) {
    // Where the counts agree, the sampled ids are all but sure to, and an engine that rewinds loses little if not.
    const bool settled =
        !frontier_.unsettled() || (!is_fragile(*probed_) && frontier_.is_exactly(frontier_.size() - 1));
    if (settled || backend_.model.rules.restrictive()) return;
    const Stopwatch watch;
    const std::size_t held = frontier_.held;
    const bool slight = frontier_.length && *frontier_.length <= held && frontier_.stable <= held + slight_settle;
    options_.cancelled = [&] {
      return watch.seconds() > settle_grace_s && (core_.stopping || (!slight && lease.is_wanted()));
    };
    try {
      hold(frontier_.tokens, frontier_.stable, "settle");
    } catch (const TransportError& error) {
      if (error.kind != TransportError::Kind::cancelled) throw;
      if (frontier_.stable > held + max_unsettled) frontier_.stable = held;
    }
  }

  void count_failure(std::string_view step, const std::exception& error) const {
    core_.metrics.add(metric::cache_failures, {step});
    log::warn("worker {}: cannot {} slot {}: {}", backend_.name, step, slot_.slot, error.what());
  }

 private:
  [[nodiscard]] workers::SlotRef ref() const { return {slot_.slot, frontier_.adapters}; }

  std::optional<router::Reason> load(const Occupant& occupant) {
    const router::Plan& plan = slot_.plan;
    if (!plan.restore) {
      if (plan.clear) clear(occupant);
      return std::nullopt;
    }
    const auto failure = core_.vault.restore(backend_, *probed_, slot_.slot, *plan.restore, [&] { clear(occupant); });
    if (failure) {
      clear(occupant);
      return failure;
    }
    frontier_.tokens = plan.restore->tokens;
    frontier_.length = frontier_.held = plan.restore->position;
    return std::nullopt;
  }

  void advance(const Occupant& occupant) {
    const router::Prompt& prompt = occupant.prompt;
    if (!prompt.tokens) return;
    const std::size_t resume = std::min(slot_.plan.resume, frontier_.held);
    // The engine would resume wherever the tokens part, so it is taken back to the last valid state first.
    if (backend_.model.rules.restrictive() && prompt.exact && resume > 0 && !frontier_.is_exactly(resume)) {
      hold(prompt.tokens, resume, "rewind");
      reported_.reset();
    }
    for (const router::Mark& mark : slot_.plan.marks) {
      if (!core_.vault.has_room(*probed_, mark.position)) break;
      hold(prompt.tokens, mark.position, "mark");
      core_.vault.save(backend_, *probed_, slot_, mark.position, mark.kind);
    }
    if (prompt.exact) go_to_fork(prompt.tokens, prompt.size() - 1);
    if (!is_fragile(*probed_) || !frontier_.may_trap(prompt) || !may_reuse(prompt)) return;
    prompt.exact ? guard(*prompt.tokens) : clear(occupant);
  }

  // Neither an erase nor a restore drops the checkpoints of the slot's last conversation. A scrub does, and so it is
  // never cancelled.
  void clear(const Occupant& occupant) {
    frontier_ = {};
    try {
      probed_->engine()->scrub({slot_.slot, occupant.adapters}, {.timeout = options_.timeout});
    } catch (const EngineError& error) {
      count_failure("clear", error);  // the frontier stays unknown, and the request is sent without the cache
      return;
    }
    count_ordered("clear", 1);
    frontier_ = {.scope = occupant.scope, .length = 1, .tenant = occupant.tenant, .adapters = occupant.adapters};
  }

  [[nodiscard]] bool may_reuse(const router::Prompt& prompt) const {
    return may_reuse_slot(core_, backend_, *probed_, frontier_, prompt);
  }

  // Takes the slot back to where it parts from `tokens`, if the engine must not look in its RAM cache. A prompt that
  // only shortens a slot, or only extends it, is matched by no entry there better than by the slot.
  void go_to_fork(const SharedTokens& tokens, std::size_t count) {
    if (!must_not_recall(core_, backend_, *probed_) || !frontier_.scope || count == 0) return;
    if (probed_->profile.slot.ram_cache == workers::RamCache::always) return;
    const TokenSpan wanted = TokenSpan(*tokens).first(count);
    if (frontier_.leads_to(wanted)) return;
    const std::size_t fork = frontier_.fork(wanted);
    if (fork > 0 || !backend_.model.rules.restrictive()) fill(tokens, std::max<std::size_t>(fork, 1), "rewind");
  }

  // Leaves exactly the first `count` of `tokens` in the slot.
  void hold(SharedTokens tokens, std::size_t count,
            std::string_view purpose) {  // NOLINT(*-value-param): may be the frontier's own
    go_to_fork(tokens, count);
    fill(tokens, count, purpose);
  }

  void fill(const SharedTokens& tokens, std::size_t count, std::string_view purpose) {
    if (!frontier_.scope) throw EngineError("its content is unknown");
    const TokenSpan wanted = TokenSpan(*tokens).first(count);
    const Frontier before = frontier_;
    const auto restore_marks = [&] {
      if (before.tokens != tokens) return;
      frontier_.stable = before.stable;
      frontier_.prompt = before.prompt;
    };
    if (frontier_.is_exactly(count) && common_prefix(TokenSpan(*frontier_.tokens), wanted) == count) {
      frontier_.tokens = tokens;
      return;
    }
    try {
      const bool safe = frontier_.leads_to(wanted) || frontier_.fork(wanted) == count;
      const bool reuses = !must_not_recall(core_, backend_, *probed_) ||
                          (safe && probed_->profile.slot.ram_cache != workers::RamCache::always);
      if (reuses && is_fragile(*probed_) && frontier_.may_trap(wanted)) guard(wanted);
      prefill(tokens, count, purpose, reuses);
      restore_marks();
    } catch (const std::runtime_error&) {
      frontier_.tokens = tokens;
      frontier_.held = std::min(frontier_.held, count - 1);
      restore_marks();
      throw;
    }
  }

  void guard(TokenSpan prompt) { prefill(guard_for(prompt), prompt.size() + 1, "guard", true); }

  void prefill(const SharedTokens& tokens, std::size_t count, std::string_view purpose, bool reuses) {
    const workers::LlamaEngine& engine = *probed_->engine();
    const TokenSpan wanted = TokenSpan(*tokens).first(count);
    workers::Prefilled result;
    if (!reuses) frontier_.held = 0;
    try {
      result = reuses ? engine.prefill(ref(), wanted, options_) : engine.prefill_afresh(ref(), wanted, options_);
    } catch (const std::runtime_error&) {
      // It got somewhere between the shared prefix and the end.
      const std::size_t shared = frontier_.tokens ? common_prefix(*frontier_.tokens, *tokens) : 0;
      const std::size_t stable = std::min(frontier_.stable, shared);
      frontier_.expects(tokens, true, std::min({shared, frontier_.held, count}));
      frontier_.length.reset();
      frontier_.stable = std::min(stable, frontier_.held);
      throw;
    }
    frontier_.prefilled(tokens, count);
    frontier_.exact = true;
    // Tokens that an earlier order had prefilled are counted once.
    frontier_.ordered = std::min(frontier_.ordered + result.evaluated, count);
    if (!reported_) reported_ = result.cached;
    count_ordered(purpose, result.evaluated);
  }

  void count_ordered(std::string_view purpose, std::size_t tokens) const {
    core_.metrics.add(metric::ordered_tokens, {backend_.model.config.name, purpose}, static_cast<double>(tokens));
  }

  Core& core_;
  Backend& backend_;
  std::shared_ptr<const Probed> probed_;
  router::SlotLease& slot_;
  Frontier& frontier_;
  workers::CallOptions options_;
  std::optional<std::size_t> reported_;
};

}  // namespace

bool may_reuse_slot(const Core& core, const Backend& backend, const Probed& probed, const Frontier& frontier,
                    const router::Prompt& prompt) {
  if (!frontier.scope || !must_not_recall(core, backend, probed)) return static_cast<bool>(frontier.scope);
  return probed.profile.slot.ram_cache != workers::RamCache::always && prompt.tokens && prompt.exact &&
         frontier.leads_to(TokenSpan(*prompt.tokens).first(prompt.size() - 1));
}

bool may_reuse_unleased(const Core& core, const Backend& backend, const Probed& probed, const Occupant& occupant,
                        const Prepared& prepared) {
  // No slot is cleared between tenants, or kept on a grid.
  return !occupant.whole_worker && core.live->tenants.empty() && !backend.model.rules.restrictive() &&
         (prepared.guarded || !may_trap_unleased(probed, occupant));
}

bool needs_preparing(const Core& core, const Lease& lease, const Backend& backend, const Probed& probed,
                     const Occupant& occupant) {
  if (!lease.grant.lease) return !lease.grant.evicted.empty() || guards_unleased(backend, probed, occupant);
  const auto& [slot, frontier, plan] = *lease.grant.lease;
  return plan.save || plan.clear || plan.restore || !plan.marks.empty() || backend.model.rules.restrictive() ||
         !may_reuse_slot(core, backend, probed, frontier, occupant.prompt) ||
         (is_fragile(probed) && occupant.prompt.tokens && frontier.may_trap(occupant.prompt));
}

Prepared prepare_slot(Core& core, Lease& lease, const Occupant& occupant, const std::function<bool()>& cancelled) {
  for (router::SlotLease& slot : lease.grant.evicted) SlotWork(core, lease.grant.worker, slot).evict();
  if (!lease.grant.lease) {
    const Backend& backend = core.fleet.backend(lease.grant.worker);
    const std::shared_ptr<const Probed> probed = backend.probed();
    return guards_unleased(backend, *probed, occupant) ? guard_unleased(core, backend, *probed, occupant, cancelled)
                                                       : Prepared();
  }
  SlotWork work(core, lease.grant.worker, *lease.grant.lease);
  work.evict();
  Frontier coming{.scope = occupant.scope, .tenant = occupant.tenant};
  if (occupant.prompt.tokens) coming.started(occupant.prompt);
  lease.publish(coming, router::Phase::serving);
  return work.prepare(occupant, cancelled);
}

void tend_slot(Core& core, Lease& lease, std::optional<std::size_t> save) {
  try {
    SlotWork work(core, lease.grant.worker, *lease.grant.lease);
    try {
      save ? work.save(*save, router::MarkKind::frontier) : work.settle(lease);
    } catch (const EngineError& error) {
      work.count_failure(save ? "save" : "settle", error);
    }
  } catch (const TransportError& error) {
    core.fleet.mark_down(core.fleet.backend(lease.grant.worker), error.what());
  }
}

}  // namespace warmline::proxy
