#include "proxy/turn/failover.hpp"

#include <utility>

namespace warmline::proxy {
namespace {

using Change = Try::Change;

// Removing one refused image copies the request. After this many tries, all old images are removed together.
constexpr std::size_t max_single_mendings = 4;

// Whether the same request could do better on the same model. Adds what that takes to `next`.
std::optional<Change> cure(Try& next, const Failure& failure, const RetryLimits& limits, RetryPolicy& budget) {
  const Error& error = failure.error;
  // A request is not taken from one death to the next.
  if (error.fault() == Fault::died && !failure.worker_is_leaving &&
      ++next.deaths >= (limits.standing == Standing::clear ? 2 : 1))
    return std::nullopt;
  if (!failure.worker) return error.fault() == Fault::died ? std::optional(Change::plan_again) : std::nullopt;
  ++next.attempts;
  if (error.fault() == Fault::overflow)
    return failure.has_hidden_text ? std::optional(Change::drop_hidden_text) : std::nullopt;
  if (error.is_refusal())
    return failure.may_blame_splice && std::exchange(next.splices, false) ? std::optional(Change::plan_again)
                                                                          : std::nullopt;
  // An error in the middle of a reply is the model's doing, and would come again.
  const bool was_dropped = error.is_outage() || error.fault() == Fault::changed || error.code() == "worker_aborted";
  if (failure.had_output && !was_dropped) return std::nullopt;
  // The turns of a lost worker add no load by moving, so they spend none of the budget.
  const bool is_moving = failure.worker_is_lost || (failure.worker_is_leaving && error.is_worth_retrying());
  const bool is_allowed =
      is_moving ? next.attempts <= limits.retries : budget.allows(error, next.attempts, limits.retries);
  if (!is_allowed) return std::nullopt;
  if (error.blame() == Blame::worker) next.avoid.push_back(*failure.worker);
  if (error.fault() == Fault::erred) next.erred.push_back(*failure.worker);
  if (failure.worker_is_lost) {
    next.unreached.push_back(*failure.worker);
    next.has_awaited_worker = false;
  }
  return Change::plan_again;
}

}  // namespace

Try next_try(Try last, const Failure& failure, const RetryLimits& limits, RetryPolicy& budget) {
  if (failure.is_final) throw Error(last.broken_by.value_or(failure.error));
  Try next = std::move(last);
  if (failure.had_output && failure.streams && !next.broken_by) next.broken_by = failure.error;
  std::optional<Change> change;
  if (failure.can_resend) {
    change = Change::resend;
  } else if (failure.found_no_worker) {
    if (!std::exchange(next.has_awaited_worker, true)) change = Change::await_worker;
  } else {
    next.cause = failure.error;
    change = cure(next, failure, limits, budget);
  }
  if (change) {
    next.change = *change;
    return next;
  }
  // What is left is to start over, with another request or another model.
  if (next.broken_by) throw Error(*next.broken_by);
  const Error error = next.cause.value_or(failure.error);
  if (failure.had_output) throw Error(error);
  if (error.is_refusal()) {
    const Change mend = next.mendings < max_single_mendings ? Change::mend_culprit : Change::mend_all;
    return {.change = mend, .cause = error, .mendings = next.mendings + 1};
  }
  const bool is_out = error.blame() != Blame::client && (failure.model_is_out || error.is_outage());
  const bool is_slow = failure.is_impatient && (error.code() == "queue_timeout" || error.code() == "queue_full");
  if (!failure.has_fallback || !(is_out || is_slow)) throw Error(error);
  return {.change = Change::fall_back, .mendings = next.mendings};
}

}  // namespace warmline::proxy
