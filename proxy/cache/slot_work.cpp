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
    if (!core_.vault.has_room(backend_, position)) return;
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
      if (!core_.vault.has_room(backend_, mark.position)) break;
      hold(prompt.tokens, mark.position, "mark");
      core_.vault.save(backend_, *probed_, slot_, mark.position, mark.kind);
    }
    if (!is_fragile(*probed_) || !frontier_.may_trap(prompt)) return;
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

  // Leaves exactly the first `count` of `tokens` in the slot.
  void hold(SharedTokens tokens, std::size_t count,
            std::string_view purpose) {  // NOLINT(*-value-param): may be the frontier's own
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
      if (is_fragile(*probed_) && frontier_.may_trap(wanted)) guard(wanted);
      prefill(tokens, count, purpose);
      restore_marks();
    } catch (const std::runtime_error&) {
      frontier_.tokens = tokens;
      frontier_.held = std::min(frontier_.held, count - 1);
      restore_marks();
      throw;
    }
  }

  // An engine that cannot rewind aborts on a prompt that ends where its slot or a checkpoint does. Prefilling the
  // prompt with another ending first makes it part from the slot one token before its end.
  void guard(TokenSpan prompt) {
    static std::atomic<unsigned> guards = 0;  // two guards in a row must differ too
    Tokens bent(prompt.begin(), prompt.end());
    bent.back() = bent.back() == 1 ? 2 : 1;
    bent.push_back(static_cast<Token>(3 + (guards++ % 200)));
    const std::size_t count = bent.size();
    prefill(std::make_shared<const Tokens>(std::move(bent)), count, "guard");
  }

  void prefill(const SharedTokens& tokens, std::size_t count, std::string_view purpose) {
    workers::Prefilled result;
    try {
      result = probed_->engine()->prefill(ref(), TokenSpan(*tokens).first(count), options_);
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

bool needs_preparing(const Lease& lease, const Backend& backend, const Probed& probed, const Occupant& occupant) {
  if (!lease.grant.lease) return !lease.grant.evicted.empty();
  const router::Plan& plan = lease.grant.lease->plan;
  return plan.save || plan.clear || plan.restore || !plan.marks.empty() || backend.model.rules.restrictive() ||
         (is_fragile(probed) && occupant.prompt.tokens && lease.grant.lease->frontier.may_trap(occupant.prompt));
}

Prepared prepare_slot(Core& core, Lease& lease, const Occupant& occupant, const std::function<bool()>& cancelled) {
  for (router::SlotLease& slot : lease.grant.evicted) SlotWork(core, lease.grant.worker, slot).evict();
  if (!lease.grant.lease) return {};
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
