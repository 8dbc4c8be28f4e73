#include "tools/simulate/batching_worker.hpp"

#include "tools/simulate/managed_worker.hpp"

namespace warmline::router::sim {

std::size_t BlockPool::cached(RequestId id) const {
  const std::vector<std::int64_t>& names = trace_[id].blocks;
  const auto end = std::ranges::partition_point(names, [&](std::int64_t name) { return blocks_.contains(name); });
  return std::min(static_cast<std::size_t>(end - names.begin()) * trace_.block_size(), trace_[id].input - 1);
}

std::size_t BlockPool::unhashed(RequestId id) const {
  const std::size_t all = trace_[id].input + trace_[id].output;
  return all - std::min(all, trace_[id].blocks.size() * trace_.block_size());
}

bool BlockPool::pin(RequestId id) {
  const std::vector<std::int64_t>& names = trace_[id].blocks;
  const auto unpinned = std::ranges::partition_point(names, [&](std::int64_t name) {
    const auto found = blocks_.find(name);
    return found != blocks_.end() && found->second.pins > 0;
  });
  const std::size_t needed = (static_cast<std::size_t>(names.end() - unpinned) * trace_.block_size()) + unhashed(id);
  if (pinned_ > 0 && pinned_ + needed > capacity_) return false;
  pinned_ += needed;
  for (const std::int64_t name : names) {
    const auto [block, is_new] = blocks_.try_emplace(name);
    if (block->second.pins++ == 0 && !is_new) free_.erase(block->second.place);
  }
  while (!free_.empty() && pinned_ + (free_.size() * trace_.block_size()) > capacity_) {
    blocks_.erase(free_.front());
    free_.pop_front();
  }
  return true;
}

void BlockPool::unpin(RequestId id) {
  const std::vector<std::int64_t>& names = trace_[id].blocks;
  pinned_ -= unhashed(id);
  for (std::size_t left = names.size(); left > 0; --left) {
    const std::int64_t name = names[left - 1];
    Block& block = blocks_[name];
    if (--block.pins > 0) continue;
    block.place = free_.insert(free_.end(), name);
    pinned_ -= trace_.block_size();
  }
}

BatchingWorker::BatchingWorker(Replay& replay, std::size_t index)
    : replay_(replay),
      trace_(replay.trace),
      spec_(replay.setup.fleet),
      engine_(replay.hardware.engines[index]),
      pool_(replay.trace, spec_.kv_tokens),
      queued_(replay.trace) {}

void BatchingWorker::submit(Job job) {
  queued_.insert(job.request);
  queue_.push_back(std::move(job));
  if (steps_ == 0) return begin_step();
  const auto begun = static_cast<std::size_t>((replay_.clock.now() - began_) / step_time_) + 1;
  if (begun < steps_) end_at(begun);
}

std::size_t BatchingWorker::overlap(RequestId id) const {
  return std::max(pool_.cached(id), queued_.closest(id).shared);
}

std::optional<LoadReport> BatchingWorker::report() const {
  return LoadReport{running_.size(), queue_.size(), pool_.used()};
}

bool BatchingWorker::admit() {
  if (queue_.empty() || running_.size() >= spec_.slots) return false;
  const RequestId id = queue_.front().request;
  const std::size_t cached = pool_.cached(id);
  if (!pool_.pin(id)) return false;
  queued_.erase(id);
  running_.push_back({std::move(queue_.front()), cached, cached, std::max<std::size_t>(trace_[id].output, 1) - 1});
  queue_.pop_front();
  return true;
}

void BatchingWorker::begin_step() {
  std::size_t budget = spec_.step_tokens;
  std::size_t replies = 0;
  std::size_t steps = SIZE_MAX;
  step_time_ = {};
  for (std::size_t i = 0; i < running_.size() || (budget > 0 && admit()); ++i) {
    Running& request = running_[i];
    const std::size_t input = trace_[request.job.request].input;
    request.chunk = std::min(input - request.position, budget);
    budget -= request.chunk;
    step_time_ += engine_.prefill_time(request.position, request.position + request.chunk);
    if (request.position < input) continue;
    ++replies;
    steps = std::min(steps, request.remaining);
  }
  if (running_.empty()) return;
  if (replies > 0)
    step_time_ += Seconds((1 + (spec_.batch_slowdown * static_cast<double>(replies - 1))) / spec_.decode);
  began_ = replay_.clock.now();
  prefills_ = budget < spec_.step_tokens;
  if (prefills_) replay_.occupy(1);
  end_at(prefills_ ? 1 : steps);
}

void BatchingWorker::end_at(std::size_t steps) {
  steps_ = steps;
  replay_.clock.at(began_ + (step_time_ * static_cast<double>(steps)), [this, plan = ++plan_] {
    if (plan == plan_) end_step();
  });
}

// What the step has finished is told last, since that may bring new requests.
void BatchingWorker::end_step() {
  if (prefills_) replay_.occupy(-1);
  std::vector<Action> news;
  for (Running& request : running_) {
    const std::size_t input = trace_[request.job.request].input;
    if (request.position == input) request.remaining -= steps_;
    request.position += request.chunk;
    if (request.position < input) continue;
    if (request.chunk > 0)
      news.emplace_back([tell = request.job.first_token, cached = request.cached] { tell(cached); });
    if (request.remaining > 0) continue;
    pool_.unpin(request.job.request);
    news.push_back(request.job.done);
  }
  std::erase_if(running_, [&](const Running& request) {
    return request.remaining == 0 && request.position == trace_[request.job.request].input;
  });
  steps_ = 0;
  begin_step();
  for (const Action& tell : news) tell();
}

std::unique_ptr<SimulatedWorker> make_worker(Replay& replay, std::size_t index) {
  if (replay.setup.fleet.batching) return std::make_unique<BatchingWorker>(replay, index);
  return std::make_unique<ManagedWorker>(replay, index);
}

}  // namespace warmline::router::sim
