#include "proxy/models/worker_life.hpp"

#include <algorithm>
#include <utility>

#include <fmt/format.h>

namespace warmline::proxy {
namespace {

constexpr int tolerated_failures = 1;     // a busy engine may miss one check
constexpr Seconds recheck_interval{0.2};  // of a worker that is down
constexpr Seconds awaited_interval{0.1};  // of one that requests wait for
constexpr std::size_t max_ejection_doublings = 5;

}  // namespace

struct WorkerLife::Step {
  void emit(Effect::Kind kind, std::string text = {}) {
    if (kind == Effect::Kind::mark_up) facts.is_up = true;
    if (kind == Effect::Kind::mark_down || kind == Effect::Kind::mark_resting) facts.is_up = false;
    effects.push_back({kind, worker, std::move(text)});
  }

  WorkerFacts facts;  // as they will be after the effects so far
  const config::Config& config;
  bool is_awaited;
  Seconds now;
  std::size_t worker;
  Effects& effects;
};

void WorkerLife::set_membership(Membership membership, bool hands_over) {
  if (status_.membership == Membership::member || membership == Membership::member)
    status_.owes_handover = membership != Membership::member && hands_over;
  status_.membership = membership;
  if (membership == Membership::member) draining_since_.reset();
}

void WorkerLife::request_failed(std::string_view error_code) {
  ++request_failures_;
  fresh_error_ = error_code;
}

WorkerStatus WorkerLife::status() const {
  WorkerStatus status = status_;
  status.has_failures = request_failures_ > 0;
  return status;
}

void WorkerLife::step(const WorkerFacts& facts, const config::Config& config, bool is_awaited, Seconds now,
                      Effects& effects) {
  Step step{facts, config, is_awaited, now, index_, effects};
  if (checkup_) judge(*std::exchange(checkup_, std::nullopt), step);
  if (step.facts.is_starting && step.facts.is_up && !is_dismissed_)
    step.emit(Effect::Kind::mark_down, "its engine has ended");
  status_.is_checked = status_.is_checked || facts.cannot_start;
  eject_if_due(step);
  if (status_.membership != Membership::member && !draining_since_) draining_since_ = now;
  const bool is_overdue = draining_since_ && now - *draining_since_ >= config.timeouts.drain;
  status_.recalls_replies = is_overdue && facts.has_substitute;
  hand_over_if_due(step, is_overdue);
  recover_if_due(step);
  const bool is_busy = asking_ || handover_ != Handover::none || status_.owes_handover;
  if (status_.membership == Membership::leaving && !is_busy && facts.is_drained) {
    status_.membership = Membership::removed;
    return step.emit(Effect::Kind::remove);
  }
  check_if_due(step);
}

void WorkerLife::judge(Checkup checkup, Step& step) {
  using enum Checkup::Finding;
  asking_.reset();
  status_.is_restarting = false;
  // The last worker stays in service, since it may only be slow.
  if (checkup.finding == stalled && step.facts.is_up && !step.facts.has_substitute) checkup.finding = serving;
  if (is_dismissed_) checkup.finding = unknown;
  if (checkup.finding == stalled || checkup.finding == absent || checkup.finding == failing) {
    judge_failure(checkup, step);
  } else if (checkup.finding != unknown) {
    check_failures_ = 0;
    status_.is_asleep = checkup.finding == asleep;
    status_.is_asleep ? step.emit(Effect::Kind::mark_resting, checkup.cause) : judge_answer(checkup.finding, step);
    status_.is_checked = true;
  }
  if (!asking_) answer_checks(step);
}

void WorkerLife::judge_answer(Checkup::Finding finding, Step& step) {
  using enum Checkup::Finding;
  const WorkerFacts& facts = step.facts;
  if (finding == probed) {
    restarts_ += std::exchange(counts_as_restart_, false) ? 1 : 0;
    owes_welcome_ = true;
    return;
  }
  if (finding == unavailable)
    return step.emit(Effect::Kind::mark_down, "it is shutting down, or none of its workers is up");
  if (!facts.is_up && step.now < ejected_until_ && facts.has_substitute) return;
  // Where restarts do not show, any time down may have been one.
  if (finding == replaced || (finding == serving && !facts.is_up && !facts.shows_restarts)) {
    counts_as_restart_ = !facts.may_sleep;
    step.emit(facts.may_sleep ? Effect::Kind::mark_resting : Effect::Kind::mark_down, "its engine has restarted");
    asking_ = Effect::Kind::probe;
  } else if (!facts.is_up) {
    owes_recovery_ = false;  // the same process is back, with its cache
    step.emit(Effect::Kind::mark_up);
  } else if (finding == outdated) {
    counts_as_restart_ = false;
    asking_ = Effect::Kind::probe_if_idle;
  }
  status_.is_restarting = asking_.has_value();
  if (asking_) step.emit(*asking_);
}

void WorkerLife::judge_failure(const Checkup& checkup, Step& step) {
  status_.is_asleep = false;
  const bool is_doubtful = checkup.finding == Checkup::Finding::failing && ++check_failures_ <= tolerated_failures;
  if (!is_doubtful || !step.facts.is_up) {
    step.emit(Effect::Kind::mark_down, checkup.cause);
    if (step.facts.has_substitute) step.emit(Effect::Kind::end_calls);
  }
  // A launched engine's supervisor reports a failure to start.
  if (!is_launched_ && !std::exchange(status_.is_checked, true)) step.emit(Effect::Kind::report_down, checkup.cause);
}

// Keeps a worker out of service that fails requests while it passes its checks. When it returns, one more failure
// ejects it for twice as long, and one answer clears its record.
void WorkerLife::eject_if_due(Step& step) {
  const std::string error_code = std::exchange(fresh_error_, {});
  const std::size_t limit = step.config.limits.worker_failures;
  if (error_code.empty() || limit == 0 || request_failures_ < limit || !step.facts.is_up || !step.facts.has_substitute)
    return;
  const Seconds time = step.config.timeouts.ejection * (1U << std::min(ejection_doublings_++, max_ejection_doublings));
  ejected_until_ = step.now + time;
  ++ejections_;
  step.emit(Effect::Kind::mark_down, fmt::format("it is ejected for {:g} s, after failing {} requests in a row ({})",
                                                 time.count(), request_failures_, error_code));
}

void WorkerLife::hand_over_if_due(Step& step, bool is_overdue) {
  const WorkerFacts& facts = step.facts;
  const bool is_enabled = step.config.handover.enabled;
  if (handover_ == Handover::ended && (!facts.awaits_idle_work || is_overdue)) {
    handover_ = Handover::none;
    status_.owes_handover = false;
  }
  status_.owes_handover = status_.owes_handover && is_enabled;
  has_heeded_leaving_ = has_heeded_leaving_ && facts.announces_leaving;
  const bool is_due = status_.owes_handover || (is_enabled && facts.announces_leaving && !has_heeded_leaving_);
  const bool awaits_substitute = !facts.has_substitute && facts.expects_newcomer && !is_overdue;
  if (is_due && !awaits_substitute && handover_ == Handover::none && (facts.can_give || facts.is_drained)) {
    handover_ = Handover::under_way;
    has_heeded_leaving_ = facts.announces_leaving;
    step.emit(Effect::Kind::hand_over);
  }
  if (facts.is_up && status_.membership == Membership::member && std::exchange(owes_welcome_, false) && is_enabled)
    step.emit(Effect::Kind::welcome);
}

// The conversations of a lost worker get new homes as soon as some worker takes turns, which may be this one again.
void WorkerLife::recover_if_due(Step& step) {
  const WorkerFacts& facts = step.facts;
  const bool is_planned = status_.membership != Membership::member || status_.is_asleep || facts.may_sleep ||
                          is_dismissed_ || facts.announces_leaving || !step.config.handover.enabled;
  if (asking_ == Effect::Kind::probe_if_idle) return;  // which takes it out of service for a moment
  if (std::exchange(was_serving_, facts.is_up) && !facts.is_up) owes_recovery_ = true;
  if (is_planned) owes_recovery_ = false;
  if ((facts.has_substitute || facts.is_up) && std::exchange(owes_recovery_, false)) step.emit(Effect::Kind::recover);
}

void WorkerLife::answer_checks(Step& step) {
  if (std::exchange(checks_answered_, checks_begun_) != checks_begun_) step.emit(Effect::Kind::answer_checks);
}

void WorkerLife::check_if_due(Step& step) {
  const WorkerFacts& facts = step.facts;
  if (asking_) return;
  // A check of a silent worker may outlast the interval, and one after another would never let it leave.
  const bool is_given_up =
      status_.membership == Membership::leaving && !facts.is_up && facts.is_drained && !status_.owes_handover;
  const bool is_wanted = std::exchange(checks_begun_, checks_wanted_) != checks_wanted_;
  if (facts.is_starting || is_dismissed_ || is_given_up) {
    last_check_.reset();
    return answer_checks(step);
  }
  Seconds interval = step.config.timeouts.health_interval;
  if (!facts.is_up && !status_.is_asleep)
    interval = std::min(interval, step.is_awaited ? awaited_interval : recheck_interval);
  if (!is_wanted && last_check_ && step.now - *last_check_ < interval) return;
  last_check_ = step.now;
  asking_ = facts.has_engine ? Effect::Kind::check : Effect::Kind::probe;
  step.emit(*asking_);
}

}  // namespace warmline::proxy
