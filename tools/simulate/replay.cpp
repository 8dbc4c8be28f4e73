#include "tools/simulate/replay.hpp"

#include <stdexcept>

namespace warmline::router::sim {

Replay::Replay(const Trace& played, const Setup& given)
    : trace(played), setup(given), hardware(played, given.fleet, clock), outcomes_(played.size()) {}

void Replay::schedule(RequestId id, Seconds delay) {
  clock.at(clock.now() + delay / setup.speed, [this, id] {
    occupy(0);
    ++arrivals_;
    outcomes_[id].arrived = clock.now();
    arrive_(id);
  });
}

Result Replay::run(std::function<void(RequestId)> arrive) {
  arrive_ = std::move(arrive);
  std::vector<RequestId> openers;
  for (RequestId id = 0; id < trace.size(); ++id) {
    if (!trace[id].waits) openers.push_back(id);
  }
  // Where conversations have no clock of their own, the seed deals out their starts.
  std::vector<RequestId> starts = openers;
  if (setup.seed != 0 && openers.size() < trace.size()) {
    std::ranges::sort(starts, {}, [&](RequestId id) { return scramble(id + scramble(setup.seed)); });
  }
  for (std::size_t i = 0; i < openers.size(); ++i) schedule(openers[i], trace[starts[i]].delay);
  clock.run();
  return score();
}

void Replay::first_token(RequestId id, std::size_t cached) {
  outcomes_[id].first_token = clock.now();
  outcomes_[id].cached = cached;
}

void Replay::finish(RequestId id, bool served) {
  if (outcomes_[id].ended) throw std::logic_error("a request ended twice");
  outcomes_[id].ended = clock.now();
  outcomes_[id].served = served;
  if (id + 1 < trace.size() && trace[id + 1].waits) schedule(id + 1, trace[id + 1].delay);
}

// The last tenth of the arrivals is left out: it is a few conversations with long pauses.
void Replay::occupy(int change) {
  if (arrivals_ * 10 < trace.size() * 9) {
    slot_time_ += (clock.now() - counted_until_) * occupied_;
    counted_until_ = clock.now();
  }
  occupied_ += change;
}

Result Replay::score() const {
  Result result;
  std::vector<Seconds> waits;
  std::vector<Seconds> ends;
  double cached = 0;
  double prompts = 0;
  for (RequestId id = 0; id < trace.size(); ++id) {
    const Timing& outcome = outcomes_[id];
    if (!outcome.ended) throw std::logic_error("a request was lost");
    if (!outcome.served) continue;
    result.ttft_mean += waits.emplace_back(outcome.first_token - outcome.arrived);
    result.latency_mean += ends.emplace_back(*outcome.ended) - outcome.arrived;
    cached += static_cast<double>(outcome.cached);
    prompts += static_cast<double>(trace[id].input);
  }
  result.served = waits.size();
  result.failed = trace.size() - waits.size();
  if (waits.empty()) return result;
  std::ranges::sort(waits);
  const auto percentile = [&](std::size_t percent) { return waits[(waits.size() * percent + 99) / 100 - 1]; };
  result.ttft_p50 = percentile(50);
  result.ttft_p90 = percentile(90);
  result.ttft_p99 = percentile(99);
  result.ttft_max = waits.back();
  result.ttft_mean /= static_cast<double>(waits.size());
  result.latency_mean /= static_cast<double>(waits.size());
  result.hit_rate = cached / prompts;
  std::ranges::sort(ends);
  const std::size_t most = ((ends.size() * 9) + 9) / 10;
  result.turns_per_minute = static_cast<double>(most) / (ends[most - 1] / std::chrono::minutes(1));
  const auto slots = static_cast<double>(setup.fleet.workers * (setup.fleet.batching ? 1 : setup.fleet.slots));
  result.busy = counted_until_ > Seconds{} ? slot_time_ / counted_until_ / slots : 0;
  for (const SimulatedEngine& engine : hardware.engines) {
    result.written_bytes += static_cast<double>(engine.written_tokens()) * static_cast<double>(setup.fleet.kv_bytes);
  }
  return result;
}

}  // namespace warmline::router::sim
