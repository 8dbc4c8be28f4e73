// The proxy's side of one worker: its endpoint, its engine, and what its model's loop has found.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>

#include "proxy/models/worker_life.hpp"
#include "workers/engine.hpp"

namespace warmline::proxy {

// What has become of a drained worker's conversations.
struct HandoverCount {
  std::atomic<std::size_t> conversations = 0;
  std::atomic<std::size_t> handed_over = 0;  // moved, saved for the other workers, or prefilled by them
};

// Thread-safe.
class Worker {
 public:
  explicit Worker(std::shared_ptr<workers::Endpoint> place) : endpoint(std::move(place)) {}

  [[nodiscard]] const std::string& name() const { return endpoint->name; }
  [[nodiscard]] std::size_t index() const { return endpoint->index; }
  [[nodiscard]] WorkerStatus status() const { return status_; }
  [[nodiscard]] bool is_up() const { return endpoint->is_up(); }
  [[nodiscard]] bool is_launched() const { return endpoint->launched.supervisor != nullptr; }
  [[nodiscard]] bool is_member() const { return status().membership == Membership::member; }
  // It is attached, and may take turns once its first probe has ended.
  [[nodiscard]] bool is_expected() const { return !is_launched() && status().is_newcomer(); }
  [[nodiscard]] bool takes_turns() const { return is_up() && is_member(); }
  [[nodiscard]] bool may_sleep() const { return !endpoint->waking_route().empty(); }
  [[nodiscard]] bool can_wake() const { return status().is_asleep && is_member(); }
  // Its turns have ended, and its conversations have been saved or handed over, as far as they will be.
  [[nodiscard]] bool is_drained() const { return !status().owes_handover && endpoint->scheduler->is_drained(index()); }

  // As its router sees it.
  [[nodiscard]] router::WorkerState state() const { return endpoint->scheduler->worker(index()); }
  // Its latest process; null until the first probe.
  [[nodiscard]] std::shared_ptr<workers::Engine> engine() const {
    const std::scoped_lock lock(mutex_);
    return engine_;
  }

  // These ask its engine, one call at a time, and throw nothing. `started` runs when a new engine is known, just before
  // that gets turns.
  [[nodiscard]] Checkup check();
  [[nodiscard]] Checkup probe(const workers::Services& services, const std::function<void()>& started);

  void publish(const WorkerLife& life) {
    status_ = life.status();
    restarts = life.restarts();
    ejections = life.ejections();
  }

  const std::shared_ptr<workers::Endpoint> endpoint;
  std::atomic<std::uint64_t> restarts = 0;
  std::atomic<std::uint64_t> ejections = 0;
  std::atomic<std::uint64_t> attempts = 0;
  std::atomic<std::uint64_t> errors = 0;  // attempts that failed through it
  std::atomic<double> prefill_seconds_per_token = 0;
  HandoverCount handover;
  HandoverCount replicas_handover;
  std::atomic<bool> is_used_by_replicas = false;  // though it is draining

 private:
  void warn_of_shortcomings(const workers::Engine& engine);

  std::atomic<WorkerStatus> status_;
  std::string shortcomings_;  // as last logged
  mutable std::mutex mutex_;
  std::shared_ptr<workers::Engine> engine_;
};

using SharedWorker = std::shared_ptr<Worker>;

}  // namespace warmline::proxy
