#include "tools/simulate/managed_worker.hpp"

#include <tuple>

namespace warmline::router::sim {

ManagedWorker::ManagedWorker(Replay& replay, std::size_t index)
    : replay_(replay),
      trace_(replay.trace),
      engine_(replay.hardware.engines[index]),
      uses_(engine_.slots.size()),
      present_(replay.trace) {}

void ManagedWorker::submit(Job job) {
  present_.insert(job.request);
  queue_.push_back(std::move(job));
  admit();
}

std::size_t ManagedWorker::overlap(RequestId id) const {
  const double worth = std::max(1 - engine_.file_time(1) / engine_.prefill_time(0, 1), 0.0);
  const auto on_disk = static_cast<std::size_t>(worth * static_cast<double>(engine_.disk().closest(id).shared));
  return std::max(present_.closest(id).shared, on_disk);
}

void ManagedWorker::admit() {
  while (!queue_.empty()) {
    const std::optional<std::size_t> slot = pick_slot(queue_.front().request);
    if (!slot) return;
    start(queue_.front(), *slot);
    queue_.pop_front();
  }
}

// A slot that gives more than it loses, else the one that warmline would find cheapest to give up.
std::optional<std::size_t> ManagedWorker::pick_slot(RequestId id) const {
  const auto merit = [&](std::size_t slot) {
    const State held = engine_.slots[slot];
    const std::size_t size = held.tokens == 0 ? 0 : trace_[held.request].input;
    const std::size_t reuse = reusable(trace_, held, id);
    const bool warm = reuse * 2 > size && reuse > trace_.block_size();
    return std::tuple(warm ? reuse : 0,
                      -static_cast<double>(size) * return_chance(uses_[slot].used, replay_.clock.now()));
  };
  std::optional<std::size_t> best;
  for (std::size_t slot = 0; slot < uses_.size(); ++slot) {
    if (!uses_[slot].busy && (!best || merit(slot) > merit(*best))) best = slot;
  }
  return best;
}

void ManagedWorker::start(const Job& job, std::size_t slot) {
  const RequestId id = job.request;
  State& held = engine_.slots[slot];
  std::size_t cached = reusable(trace_, held, id);
  if (held.tokens > 0) {
    if (trace_.shared(held.request, id) < trace_.repeated(held.request)) save(slot, 1);
    present_.erase(held.request);
  }
  if (const PromptSet::Closest closest = engine_.disk().closest(id); closest.shared > cached) {
    const State file = answered(trace_, closest.request);
    const std::size_t restored = reusable(trace_, file, id);
    if (engine_.file_time(file.tokens) < engine_.prefill_time(cached, restored)) {
      engine_.disk().read(file);
      engine_.work(engine_.file_time(file.tokens));
      cached = restored;
    }
  }
  held = answered(trace_, id);
  uses_[slot].busy = true;
  replay_.occupy(1);
  const Seconds ready = engine_.work(engine_.prefill_time(cached, trace_[id].input));
  replay_.clock.at(ready, [first_token = job.first_token, cached] { first_token(cached); });
  engine_.decode(trace_[id].output, [this, slot, done = job.done] {
    leave(slot);
    done();
  });
}

void ManagedWorker::leave(std::size_t slot) {
  const SavePolicy& policy = replay_.setup.fleet.saves;
  const Seconds now = replay_.clock.now();
  uses_[slot] = {.used = now};
  replay_.occupy(-1);
  admit();
  if (uses_[slot].busy) return;
  save(slot, policy.growth);
  replay_.clock.at(now + policy.idle, [this, slot, now] {
    if (!uses_[slot].busy && uses_[slot].used == now) save(slot, 1);
  });
}

void ManagedWorker::save(std::size_t slot, std::size_t min_unsaved) {
  const State held = engine_.slots[slot];
  const std::size_t size = trace_[held.request].input;
  Disk& disk = engine_.disk();
  if (size < replay_.setup.fleet.saves.min_tokens || !disk.can_hold(held)) return;
  if (size < disk.closest(held.request).shared + min_unsaved) return;
  engine_.write(held.tokens);
  disk.add(held);
}

}  // namespace warmline::router::sim
