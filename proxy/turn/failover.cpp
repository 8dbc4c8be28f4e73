#include "proxy/turn/failover.hpp"

#include "proxy/clock.hpp"
#include "proxy/fleet/health.hpp"
#include "transcript/dialects/chat_writer.hpp"

namespace warmline::proxy {

void Failover::admit() const {
  core_.retries.note_request();
  if (is_refused()) throw kills_workers();
}

bool Failover::is_refused() const {
  const router::Seconds now = unix_now();
  return core_.retries.refuses_any(now) && core_.retries.refuses(request_.identity(core_), now);
}

bool Failover::allows_retry(const Error& error, const Attempt& attempt, const TurnReport& report, bool committed) {
  Backend& backend = attempt.backend();
  const Fault fault = fault_of(error, report.first_token_s.has_value());
  if (fault == Fault::unreachable) core_.fleet.mark_down(backend, error.what());
  if (fault == Fault::died) core_.retries.note_death(request_.identity(core_), unix_now());
  if (fault == Fault::died || fault == Fault::silent) blame(core_, backend, error.code());
  if (fault == Fault::erred) erred_.push_back(&backend);
  if (committed || is_refused()) return false;

  if (error.code() == context_overflow) {
    if (!make_room(attempt)) return false;
  } else {
    if (!core_.retries.allows(fault, report.attempts, core_.live->limits.retries)) return false;
    if (fault != Fault::changed) avoid_.push_back(backend.index);
  }
  failure_ = error;
  return true;
}

// Some engines count the output limit against the context, and hidden text takes room that the client never sent.
bool Failover::make_room(const Attempt& attempt) {
  if (attempt.is_on_host()) return false;  // it has tried
  const bool limited = request_.chat["max_tokens"] || request_.chat["max_completion_tokens"];
  if (limited && attempt.backend().probed()->engine() == nullptr && !std::exchange(without_output_limit_, true))
    return true;
  if (!request_.keeps_sampled || !request_.history->last_generated()) return false;
  request_.drop_hidden_text(core_);
  return true;
}

void Failover::answered(Backend& backend) {
  backend.ejection.note_answer();
  for (Backend* erred : erred_) blame(core_, *erred, worker_refused);
}

Error Failover::exhausted() const { return failure_.value_or(no_worker()); }

}  // namespace warmline::proxy
