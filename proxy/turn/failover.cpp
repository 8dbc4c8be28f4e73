#include "proxy/turn/failover.hpp"

#include <algorithm>

#include "base/clock.hpp"

namespace warmline::proxy {

Failover::Failover(RetryPolicy& policy, const Health& health, Model& model, std::function<Key()> identity)
    : policy_(policy), health_(health), model_(model), identity_(std::move(identity)) {
  policy.note_request();
  if (const Seconds now = unix_now(); policy.suspects_any(now)) standing_ = policy.standing(identity_(), now);
  if (standing_ == Standing::banned) throw kills_workers();
}

void Failover::note_death() {
  ++deaths_;
  policy_.note_death(identity_(), standing_, unix_now());
}

void Failover::failed(const Error& error, const SharedWorker& worker, bool had_output) {
  failure_ = error;
  had_output_ = had_output;
  was_lost_ = false;
  if (error.blame() != Blame::worker) return;
  const Fault fault = error.fault();
  if (fault != Fault::declined || error.status() >= 500) ++worker->errors;
  if (fault == Fault::unreachable) {
    worker->endpoint->mark_down(error.what());
    unreached_.push_back(worker);
  }
  if (fault == Fault::died) note_death();
  if (fault == Fault::died || fault == Fault::silent) health_.blame(model_, *worker, error.code());
  if (fault == Fault::erred && !had_output) erred_.push_back(worker);
}

void Failover::check_for_loss(const SharedWorker& worker, const workers::Engine& engine) {
  health_.check(model_, *worker);
  was_lost_ = !worker->is_up() || worker->engine().get() != &engine;
  if (!was_lost_) return;
  unreached_.push_back(worker);
  has_rechecked_ = false;
}

bool Failover::allows_retry(const Worker& worker, std::size_t attempts, std::size_t max_retries) {
  const Error error = exhausted();
  // An error in the middle of a reply is the model's doing, and would come again.
  if (has_killed_enough() || (had_output_ && !error.is_outage())) return false;
  // The turns of a lost worker add no load by moving, so they spend none of the budget.
  if (was_lost_ ? attempts > max_retries : !policy_.allows(error, attempts, max_retries)) return false;
  if (error.blame() == Blame::worker) avoid_.push_back(worker.endpoint->index);
  return true;
}

void Failover::answered(Worker& worker) {
  worker.ejection.note_answer();
  if (standing_ != Standing::clear || deaths_ > 0) policy_.note_answer(identity_());
  for (const SharedWorker& erred : erred_) health_.blame(model_, *erred, "worker_error");
}

std::vector<SharedWorker> Failover::doubtful_workers() {
  if (std::exchange(has_rechecked_, true)) return {};
  std::vector<SharedWorker> doubtful = *model_.workers();
  std::erase_if(doubtful, [&](const SharedWorker& worker) {
    const bool came_back = worker->takes_turns() && std::ranges::count(avoid_, worker->endpoint->index) == 0;
    return !came_back && !worker->restarting && std::ranges::count(unreached_, worker) == 0;
  });
  return doubtful;
}

bool Failover::awaits_launch() const {
  return !has_rechecked_ && std::ranges::any_of(*model_.workers(), [&](const SharedWorker& worker) {
    const bool is_fit =
        std::ranges::count(avoid_, worker->endpoint->index) == 0 || std::ranges::count(unreached_, worker) > 0;
    return worker->is_launched() && !worker->is_up() && is_fit;
  });
}

bool Failover::recheck(const std::vector<SharedWorker>& doubtful) {
  return std::ranges::any_of(doubtful, [&](const SharedWorker& worker) {
    const std::size_t index = worker->endpoint->index;
    if (!worker->is_up()) health_.check(model_, *worker);
    if (worker->takes_turns() && std::ranges::count(unreached_, worker) > 0) std::erase(avoid_, index);
    return worker->takes_turns() && std::ranges::count(avoid_, index) == 0;
  });
}

}  // namespace warmline::proxy
