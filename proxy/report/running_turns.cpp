#include "proxy/report/running_turns.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "transcript/json/writer.hpp"

namespace warmline::proxy {
namespace {

constexpr std::array<std::string_view, 6> turn_phase_names{"queued",  "loading",  "restoring",
                                                           "prefill", "decoding", "running"};

std::optional<double> rate_of(std::size_t tokens, Seconds time) {
  return tokens > 0 && time > Seconds() ? std::optional(static_cast<double>(tokens) / time.count()) : std::nullopt;
}

}  // namespace

std::string TurnProgress::json() const {
  json::Object out;
  const auto text = [&](std::string_view name, std::string_view value) {
    if (!value.empty()) out.text(name, value);
  };
  const auto count = [&](std::string_view name, std::optional<std::size_t> value) {
    if (value) out.number(name, *value);
  };
  text("id", id);
  text("model", model);
  text("client", client);
  text("agent", user_agent);
  text("tenant", tenant);
  text("route", route);
  text("worker", worker);
  text("phase", turn_phase_names.at(static_cast<std::size_t>(phase)));
  out.number("elapsed_ms", std::llround(elapsed.count() * 1000));
  count("prompt_tokens", prompt_tokens);
  count("cached_tokens", cached_tokens);
  count("prefilled_tokens", prefilled_tokens);
  count("completion_tokens", completion_tokens);
  if (tokens_per_second) out.real("tokens_per_second", std::round(*tokens_per_second * 10) / 10);
  return out.str();
}

std::vector<TurnProgress> RunningTurns::list(Seconds now, std::size_t limit) const {
  std::vector<TurnProgress> all;
  const std::scoped_lock lock(mutex_);
  for (const RunningTurn* turn : turns_) {
    if (all.size() == limit) break;
    all.push_back(turn->progress(now));
  }
  return all;
}

RunningTurn::RunningTurn(RunningTurns& list, TurnProgress arrival, Seconds now)
    : list_(list), start_(now - arrival.elapsed), known_(std::move(arrival)), phase_start_(now) {
  const std::scoped_lock lock(list_.mutex_);
  place_ = list_.turns_.insert(list_.turns_.end(), this);
}

RunningTurn::~RunningTurn() {
  const std::scoped_lock lock(list_.mutex_);
  list_.turns_.erase(place_);
}

void RunningTurn::change_phase(TurnPhase phase, Seconds now) {
  if (std::exchange(known_.phase, phase) != phase) phase_start_ = now;
}

void RunningTurn::wait_for(std::string_view model, TurnPhase phase, Seconds now) {
  const std::scoped_lock lock(mutex_);
  known_.model = model;
  known_.worker.clear();
  known_.prompt_tokens.reset();
  prefill_.reset();
  note_output(0);
  change_phase(phase, now);
}

void RunningTurn::begin_attempt(std::string_view worker, std::optional<std::size_t> prompt_tokens) {
  const std::scoped_lock lock(mutex_);
  known_.worker = worker;
  known_.prompt_tokens = prompt_tokens;
}

void RunningTurn::enter(TurnPhase phase, Seconds now) {
  const std::scoped_lock lock(mutex_);
  change_phase(phase, now);
}

// A later prefill of the attempt finds the earlier ones cached, or else goes back and starts over.
void RunningTurn::note_prefill(std::size_t cached, std::size_t processed, std::optional<std::size_t> prompt_tokens,
                               Seconds now) {
  const std::scoped_lock lock(mutex_);
  if (known_.phase == TurnPhase::decoding) return;  // of a further result
  change_phase(TurnPhase::prefill, now);
  if (prompt_tokens) known_.prompt_tokens = prompt_tokens;
  processed = std::max(processed, cached);
  if (!prefill_) prefill_ = {.cached = cached, .processed = processed, .first_report = now};
  prefill_->timed_tokens += processed - std::clamp(prefill_->processed, cached, processed);
  prefill_->cached = std::min(prefill_->cached, cached);
  prefill_->processed = processed;
  prefill_->last_report = now;
}

TurnProgress RunningTurn::progress(Seconds now) const {
  const std::scoped_lock lock(mutex_);
  TurnProgress turn = known_;
  turn.elapsed = std::max(now - start_, Seconds());
  turn.in_phase = std::max(now - phase_start_, Seconds());
  if (prefill_) {
    const std::size_t whole = turn.prompt_tokens.value_or(prefill_->processed);
    const std::size_t cached = std::min(prefill_->cached, whole);
    turn.cached_tokens = cached;
    turn.prefilled_tokens = std::min(prefill_->processed, whole) - cached;
    if (turn.phase == TurnPhase::prefill)
      turn.tokens_per_second = rate_of(prefill_->timed_tokens, prefill_->last_report - prefill_->first_report);
  }
  const std::size_t sampled = completion_tokens_.load(std::memory_order_relaxed);
  if (turn.phase == TurnPhase::decoding && sampled > 0) {
    turn.completion_tokens = sampled;
    turn.tokens_per_second = rate_of(sampled - 1, turn.in_phase);  // the first token began the phase
  }
  return turn;
}

}  // namespace warmline::proxy
