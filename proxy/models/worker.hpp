#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <string>

#include "base/http/message.hpp"
#include "base/http/tls.hpp"
#include "proxy/models/ejection.hpp"
#include "workers/engine.hpp"

namespace warmline::proxy {

enum class Membership : std::uint8_t {
  member,
  draining,  // it gets no new turns, and saves its frontiers
  leaving,   // the same, and it is removed after that
  removed,
};

// The proxy's side of one worker: how to reach it, and what is known of it. Thread-safe.
class Worker {
 public:
  static constexpr std::size_t usual_calls = 16;  // at once, to describe prompts

  // `trust` is null for plain HTTP.
  Worker(std::shared_ptr<workers::Endpoint> place, std::shared_ptr<const http::TlsContext> trust)
      : endpoint(std::move(place)), tls(std::move(trust)) {
    if (!endpoint->config.api_key.empty()) credentials_.add("Authorization", "Bearer " + endpoint->config.api_key);
  }

  [[nodiscard]] const std::string& name() const { return endpoint->name; }
  [[nodiscard]] bool is_up() const { return endpoint->is_up(); }
  [[nodiscard]] bool is_launched() const { return endpoint->launched.supervisor != nullptr; }
  [[nodiscard]] bool takes_turns() const { return is_up() && membership == Membership::member; }
  [[nodiscard]] bool may_sleep() const { return !endpoint->waking_route().empty(); }
  [[nodiscard]] bool can_wake() const { return is_asleep && membership == Membership::member; }
  [[nodiscard]] const http::Fields& credentials() const { return credentials_; }

  // Its latest process; null until the first probe.
  [[nodiscard]] std::shared_ptr<workers::Engine> engine() const {
    const std::scoped_lock lock(mutex_);
    return engine_;
  }
  void set_engine(std::shared_ptr<workers::Engine> engine) {
    const std::scoped_lock lock(mutex_);
    engine_.swap(engine);
  }

  const std::shared_ptr<workers::Endpoint> endpoint;
  const std::shared_ptr<const http::TlsContext> tls;

  std::atomic<Membership> membership = Membership::member;  // the fleet sets it
  std::atomic<std::uint64_t> restarts = 0;
  std::atomic<std::uint64_t> ejections = 0;
  std::atomic<std::uint64_t> attempts = 0;
  std::atomic<std::size_t> calls = 0;       // under way, to describe prompts
  std::atomic<std::uint64_t> errors = 0;    // attempts that failed through it
  std::atomic<bool> checked = false;        // at least once, whatever came of it
  std::atomic<bool> restarting = false;     // a new process answers, and is being probed
  std::atomic<bool> is_asleep = false;      // its server answers, but has not loaded the model
  std::atomic<bool> owes_handover = false;  // it is draining, and its conversations have yet to be seen to
  std::atomic<double> prefill_seconds_per_token = 0;
  Ejection ejection;

  // For its health checks, which take turns.
  struct Checks {
    std::mutex mutex;
    std::atomic<std::uint64_t> begun = 0;
    int failures = 0;
    std::string shortcomings;  // as last logged
  } checks;

 private:
  http::Fields credentials_;
  mutable std::mutex mutex_;
  std::shared_ptr<workers::Engine> engine_;
};

using SharedWorker = std::shared_ptr<Worker>;

}  // namespace warmline::proxy
