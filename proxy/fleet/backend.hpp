#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <string>

#include "proxy/fleet/ejection.hpp"
#include "proxy/fleet/model.hpp"
#include "proxy/http/message.hpp"
#include "proxy/http/tls.hpp"
#include "router/rendezvous.hpp"
#include "transcript/key.hpp"
#include "workers/driver.hpp"
#include "workers/supervisor.hpp"

namespace warmline::proxy {

// One process of a worker's engine, as it was probed.
struct Probed {
  std::shared_ptr<const workers::Driver> driver;
  workers::Profile profile;
  Key identity;                // none: it gets no snapshots
  std::uint64_t launches = 0;  // the supervisor's count of restarts
  std::uint32_t process = 0;   // a short name for it, which stays over restarts of the proxy
  std::size_t checkpoints = workers::default_checkpoints;  // the most that a slot keeps

  [[nodiscard]] const workers::LlamaEngine* engine() const { return driver->engine(); }
};

enum class Membership : std::uint8_t {
  member,
  draining,  // it gets no new turns, and saves its frontiers
  leaving,   // the same, and it is removed after that
  removed,
};

// The proxy's side of one worker: how to reach it, and what is known of it. Thread-safe.
class Backend {
 public:
  // Where a launched engine runs. An attached one has no supervisor.
  struct Launched {
    const workers::Supervisor* supervisor = nullptr;
    std::size_t replica = 0;
  };

  Backend(std::size_t position, std::uint64_t lasting_id, std::string label, Model& its_model, config::Worker settings,
          Launched origin, std::shared_ptr<const http::TlsContext> trust);

  // Null until the first probe.
  [[nodiscard]] std::shared_ptr<const Probed> probed() const;
  void set_probed(std::shared_ptr<const Probed> probed);
  [[nodiscard]] std::uint64_t launches() const;
  // Asks the engine whether it is still that process. Throws as a Driver does.
  [[nodiscard]] bool still_runs(const Probed& probed) const;

  const std::size_t index;  // in the router
  const std::uint64_t id;
  const std::string name;
  Model& model;
  const config::Worker config;
  const Launched launched;
  const http::Fields credentials;
  const std::shared_ptr<const http::TlsContext> tls;  // null for plain HTTP

  std::atomic<Membership> membership = Membership::member;  // the fleet sets it
  std::atomic<std::uint64_t> restarts = 0;
  std::atomic<bool> up = false;
  std::atomic<bool> checked = false;           // at least once, whatever came of it
  std::atomic<bool> asked_for_counts = false;  // the log has named the flag that makes it report cached tokens
  std::atomic<double> prefill_seconds_per_token = 0;
  std::atomic<int> failed_rewinds = 0;  // in a row
  // Rises while its engine hangs, which ends the calls that wait for a first answer from it.
  std::atomic<std::uint64_t> stalls = 0;
  Ejection ejection;
  std::atomic<std::uint64_t> place = 0;  // its name among replicas
  std::atomic<std::size_t> capacity = router::assumed_capacity;
  std::atomic<std::size_t> foreign_load = 0;  // requests that a host has from others
  std::atomic<bool> contested = false;        // something else uses its slots, so none is leased
  std::atomic<std::size_t> surprises = 0;     // turns that did not find what their slot held, since the last check

 private:
  mutable std::mutex mutex_;
  std::shared_ptr<const Probed> probed_;
};

}  // namespace warmline::proxy
