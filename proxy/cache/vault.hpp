#pragma once

#include <map>
#include <mutex>

#include "proxy/fleet/backend.hpp"
#include "proxy/fleet/dispatcher.hpp"
#include "proxy/report/metrics.hpp"
#include "router/store/index.hpp"
#include "workers/llama/snapshot_sizes.hpp"
#include "workers/snapshot_files.hpp"

namespace warmline::proxy {

// Keeps the snapshot files, the router's catalog and the store in step. Calls block. Thread-safe.
class Vault {
 public:
  // Loads the catalog, enforces the budget and the TTL, and sweeps what a crash left behind.
  Vault(const config::Config& config, const Hasher& hasher, router::FleetStore& store, Dispatcher& dispatcher,
        Metrics& metrics);

  // Null if snapshots are off.
  [[nodiscard]] const workers::SnapshotFiles* files() const { return files_ ? &*files_ : nullptr; }

  // Whether a state of this many tokens is likely to fit the budget and the disk.
  [[nodiscard]] bool has_room(const Probed& probed, std::size_t tokens);
  // The slot must hold exactly the frontier's first `position` tokens. A failure is counted, and not thrown, unless
  // the engine could not be reached.
  void save(const Backend& backend, const Probed& probed, const router::SlotLease& slot, std::size_t position,
            router::MarkKind kind);
  // Checks the file, runs `scrub`, and restores. Returns why that failed, if it did; the snapshot is then deleted.
  // Throws if the engine could not be reached, or is no longer the one that was probed.
  std::optional<router::Reason> restore(const Backend& backend, const Probed& probed, std::size_t slot,
                                        const router::Snapshot& snapshot, const std::function<void()>& scrub);

  void discard(Key key);
  // Deletes what has expired, was discarded, or is over the budget.
  void trim();
  // Returns how many it deleted.
  std::size_t purge(const router::Selection& selection);

 private:
  void load(const config::Config& config);
  // These two need the lock.
  workers::SnapshotSizes& sizes_of(const Probed& probed);
  bool fits(const workers::SnapshotSizes& sizes, std::size_t tokens);
  void write(const Backend& backend, const Probed& probed, std::size_t slot, router::Snapshot snapshot);
  void report_failed_save(std::string_view outcome, std::string_view cause);

  const Hasher& hasher_;
  router::FleetStore& store_;
  Dispatcher& dispatcher_;
  Metrics& metrics_;
  std::uint64_t max_bytes_;
  std::optional<workers::SnapshotFiles> files_;
  std::mutex mutex_;
  std::map<Key, std::uint64_t> saving_;          // with the most bytes that each may take
  std::map<Key, workers::SnapshotSizes> sizes_;  // by identity
  std::atomic<bool> failing_ = false;
};

}  // namespace warmline::proxy
