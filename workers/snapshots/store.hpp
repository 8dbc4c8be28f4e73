// Keeps the router's catalog, the snapshots' records and their chunks in step, and within their budgets.
#pragma once

#include "base/waits.hpp"
#include "config/config.hpp"
#include "router/store/fleet_store.hpp"
#include "router/store/index.hpp"
#include "telemetry/metrics.hpp"
#include "workers/snapshots/chunk_store.hpp"
#include "workers/snapshots/write_budget.hpp"

namespace warmline::workers {

// Only proof of damage deletes a snapshot before its time: one that cannot be used now is set aside, and offered again
// later. Calls block on the disk. Thread-safe.
class SnapshotStore {
 public:
  // Why a snapshot is not saved. The outcome is as the metrics label it.
  struct Refusal : std::runtime_error {
    Refusal(std::string_view label, const std::string& cause) : std::runtime_error(cause), outcome(label) {}
    std::string_view outcome;
  };

  struct Usage {
    std::size_t snapshots = 0;
    std::uint64_t bytes = 0;
    std::uint64_t writes_left = 0;  // bytes, of the daily budget
    std::uint64_t written = 0;      // bytes since the start
    std::uint64_t spared = 0;       // of saved files, since their chunks were stored already
  };

  // Left free, so that snapshots never starve the index or the logs.
  static constexpr std::uint64_t disk_reserve = 64 * config::mib;

  // Loads the catalog, enforces the budget and the TTL, and removes what a crash left behind. Throws
  // std::runtime_error if the folder cannot be made.
  SnapshotStore(const config::Config& config, const Hasher& hasher, router::Database& database,
                router::Catalog& catalog, Metrics& metrics);

  void set_rules(const std::string& model, const router::ResumeRules& rules);
  // Throws Refusal if a file of this size could not be kept, whatever were deleted for it.
  void require_room(std::uint64_t bytes) const;
  // Deletes snapshots until the disk has room for a staged file. Throws Refusal.
  void make_room_to_stage(std::uint64_t bytes);

  // Enters a snapshot in the catalog before it is written. False if the model's rules do not admit it.
  bool offer(const router::Snapshot& snapshot);
  // Writes the chunks that are new, and offers the snapshot. If it is known how an engine can `rewind` it, the earlier
  // states that it makes needless are given up. Throws std::runtime_error, and then leaves the key as it was.
  void keep(const router::Snapshot& snapshot, Manifest manifest, const ChunkStore::Source& source,
            std::optional<router::Rewind> rewind = std::nullopt);
  // A turn has resumed it.
  void note_use(Key key);
  void set_aside(const router::Snapshot& snapshot, std::string_view cause);
  void discard(Key key);
  // After a read has found damage.
  void discard_broken();

  // Deletes what has expired or is over the budget, and brings back what was set aside.
  void trim();
  // Returns how many it deleted. No byte that was theirs alone stays on the disk, or it throws std::runtime_error.
  std::size_t purge(const router::Selection& selection);

  [[nodiscard]] Usage usage() const;
  [[nodiscard]] Key domain_of(const router::Snapshot& snapshot) const;

  const SnapshotFiles files;
  ChunkStore chunks;  // others only read it

 private:
  struct Aside {
    router::Snapshot snapshot;
    Seconds until;
  };

  void load();
  void review_aside();
  void erase(Key key);
  void erase_given_up();
  // These need the turn to write.
  bool make_room(std::uint64_t on_disk, std::uint64_t in_budget, Key spared = {});
  void collect(const std::set<Key>& purged = {});
  void count_written(std::string_view outcome, std::uint64_t bytes);

  const config::Snapshots& config_;
  const Hasher& hasher_;
  router::Database& database_;
  router::FleetStore records_;
  router::Catalog& catalog_;
  Metrics& metrics_;
  Semaphore writing_;
  mutable std::mutex mutex_;                          // never held over the disk
  std::map<std::string, router::ResumeRules> rules_;  // by model
  std::map<Key, Aside> aside_;                        // stored, but not in the catalog
  WriteBudget budget_;
  std::atomic<std::uint64_t> written_ = 0;
  std::atomic<std::uint64_t> spared_ = 0;
};

}  // namespace warmline::workers
