#include "tools/simulate/hardware.hpp"

namespace warmline::router::sim {
namespace {

template <typename Value>
Value dealt(const std::vector<Value>& values, std::size_t index) {
  return values.at(index % values.size());
}

}  // namespace

void Disk::rank(State file, bool current) {
  Rank& rank = files_[file];
  ranked_.erase(rank);
  rank = {current, ++uses_};
  ranked_.emplace(rank, file);
}

std::vector<State> Disk::add(State file) {
  std::vector<State> removed;
  if (read(file)) return removed;
  if (is_whole(file)) {
    const PromptSet::Closest earlier = closest(file.request);
    if (earlier.shared >= trace_.repeated(earlier.request)) rank(answered(trace_, earlier.request), false);
    prompts_.insert(file.request);
  }
  used_ += file.tokens;
  while (used_ > capacity_ && !ranked_.empty()) remove(removed.emplace_back(ranked_.begin()->second));
  rank(file, true);
  return removed;
}

bool Disk::read(State file) {
  if (!files_.contains(file)) return false;
  rank(file, true);
  return true;
}

void Disk::remove(State file) {
  const auto found = files_.find(file);
  if (found == files_.end()) return;
  ranked_.erase(found->second);
  files_.erase(found);
  used_ -= file.tokens;
  if (is_whole(file)) prompts_.erase(file.request);
}

SimulatedEngine::SimulatedEngine(const FleetSpec& spec, std::size_t index, Clock& clock, Disk& disk)
    : slots(spec.slots),
      clock_(clock),
      disk_(disk),
      prefill_token_(1 / dealt(spec.prefill, index)),
      decode_token_(1 / spec.decode),
      file_token_(static_cast<double>(spec.kv_bytes) / dealt(spec.ssd_speed, index)),
      half_speed_at_(static_cast<double>(spec.half_speed_at)),
      context_(dealt(spec.context, index)) {
  if (spec.batching && (context_ == 0 || context_ > spec.kv_tokens)) context_ = spec.kv_tokens;
}

Seconds SimulatedEngine::prefill_time(std::size_t from, std::size_t to) const {
  const double drag = half_speed_at_ > 0 ? static_cast<double>(from + to) / 2 / half_speed_at_ : 0;
  return prefill_token_ * static_cast<double>(to - from) * (1 + drag);
}

Seconds SimulatedEngine::work(Seconds time) {
  worked_ += time;
  return free_at_ = std::max(free_at_, clock_.now()) + time;
}

Seconds SimulatedEngine::write(std::size_t tokens) {
  written_ += tokens;
  return work(file_time(tokens));
}

void SimulatedEngine::decode(std::size_t tokens, Action done) {
  const auto steps = static_cast<double>(std::max<std::size_t>(tokens, 1) - 1);
  finish_at(work({}) + decode_token_ * steps, std::move(done));
}

// Work that is given before the reply ends puts that end back.
void SimulatedEngine::finish_at(Seconds unstalled, Action done) {
  clock_.at(unstalled, [this, before = worked_, done = std::move(done)] {
    if (worked_ == before) return done();
    finish_at(clock_.now() + (worked_ - before), done);
  });
}

void SimulatedEngine::crash() {
  std::ranges::fill(slots, State{});
  free_at_ = clock_.now();
}

Hardware::Hardware(const Trace& trace, const FleetSpec& spec, Clock& clock) {
  const std::size_t capacity = spec.ssd_bytes / spec.kv_bytes;
  for (std::size_t index = 0; index < spec.workers; ++index) {
    if (index == 0 || !spec.shared_ssd) disks.emplace_back(trace, capacity * (spec.shared_ssd ? spec.workers : 1));
    engines.emplace_back(spec, index, clock, disks.back());
  }
}

}  // namespace warmline::router::sim
