#pragma once

#include <atomic>
#include <mutex>
#include <span>
#include <vector>

#include "proxy/models/fleet.hpp"
#include "proxy/replicas/cluster.hpp"
#include "router/store/index.hpp"
#include "transcript/json/writer.hpp"

namespace warmline::proxy {

// An operator's drains and purges, which hold for all replicas. Valkey has a list of orders that each replica follows,
// and each replica's report of how far it has come. Without Valkey, an order holds only here. Thread-safe.
class Orders {
 public:
  using Purge = std::function<void(const router::Selection&)>;

  // How often `follow` and `report` are to be called.
  static constexpr std::chrono::milliseconds interval{200};

  Orders(const Cluster& cluster, Fleet& fleet, router::Database& database, config::Duration ttl, Purge purge);

  // Tells the others that this replica has drained or resumed a worker. Blocks, and throws Error.
  void tell_membership(Worker& worker);
  // Has the others purge, runs `own`, and waits for them. Returns the number of others. Blocks, and throws Error.
  std::size_t purge_everywhere(const router::Selection& selection, const std::function<void()>& own,
                               const Cancelled& stopped);

  // Carries out the others' orders. Blocks; from one thread at a time.
  void follow();
  // Tells how far this replica has come, and hears the others. Blocks; from one thread at a time.
  void report();

 private:
  using Number = std::uint64_t;  // of an order: a time in microseconds that only rises
  struct Progress {
    Number done = 0;
    Number failed = 0;
  };

  [[nodiscard]] Number publish(json::Object order) const;
  std::optional<std::vector<Progress>> await_others(Number number, const Cancelled& stopped);
  void join(std::span<const std::string> reports, Number now);
  void carry_out(json::Value order, Number number);
  void set_draining(json::Value named, bool draining) const;
  [[nodiscard]] std::string own_report() const;
  void hear(std::span<const std::string> reports);

  const Cluster& cluster_;
  Fleet& fleet_;
  router::Database& database_;
  const config::Duration ttl_;
  const Purge purge_;
  const std::string list_key_;
  const std::string reports_key_;
  const bool was_empty_;  // its store, so that no earlier purge concerns it

  std::atomic<Number> joined_ = 0;           // when this process first reached Valkey
  std::atomic<Number> done_ = 0;             // the last order that it has carried out
  std::atomic<Number> failed_ = 0;           // the last purge that failed here
  std::atomic<std::uint64_t> hearings_ = 0;  // of the others' reports
  std::mutex mutex_;
  Number latest_drain_ = 0;  // that was ordered here
  std::vector<Progress> others_;
};

}  // namespace warmline::proxy
