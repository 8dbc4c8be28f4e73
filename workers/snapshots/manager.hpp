#pragma once

#include <atomic>
#include <map>
#include <mutex>

#include "base/waits.hpp"
#include "config/config.hpp"
#include "router/queue/scheduler.hpp"
#include "router/store/index.hpp"
#include "telemetry/metrics.hpp"
#include "workers/model_settings.hpp"
#include "workers/snapshots/files.hpp"
#include "workers/snapshots/moved.hpp"
#include "workers/snapshots/sizes.hpp"

namespace warmline::workers {

// Names a state. `tokens` include any lookahead.
[[nodiscard]] Digest kv_digest(const Hasher& hasher, Key scope, Key identity, TokenSpan tokens, std::size_t position);

// Keeps the snapshot files, the router's catalog and the store in step. Only proof of damage deletes a snapshot before
// its time: one that cannot be used now is set aside, and offered again later. Calls block. Thread-safe.
class SnapshotManager {
 public:
  // Has an engine write or read the file of this name. It throws Error.
  using Transfer = std::function<Moved(const std::string& file)>;

  // Left free, so that snapshots never starve the index or the logs.
  static constexpr std::uint64_t disk_reserve = 64 * config::mib;

  // Loads the catalog, enforces the budget and the TTL, and sweeps what a crash left behind.
  SnapshotManager(const config::Config& config, const Hasher& hasher, router::FleetStore& store,
                  router::Catalog& catalog, Metrics& metrics);

  // Null if snapshots are off.
  [[nodiscard]] const SnapshotFiles* files() const { return files_ ? &*files_ : nullptr; }

  // Comes before an engine's first save. The sizes hold for its identity until real files tell more.
  void expect(const ModelSettings& model, Key identity, const SnapshotSizes& sizes);
  // Whether a state of this many tokens fits the budget, and leaves the reserve on the disk.
  [[nodiscard]] bool has_room(Key identity, std::size_t tokens);
  // `snapshot` lacks its size and checksum. A failure is counted, and thrown only if the engine did not answer.
  void save(router::Snapshot snapshot, router::Lease& lease, const Transfer& write);

  // Takes in a staging file that came from another host, if it has the snapshot's size and checksum. It removes it if
  // not, and throws std::runtime_error for another size.
  bool adopt(const router::Snapshot& snapshot, const std::string& staging);

  // Both return why the snapshot cannot be used, if it cannot. The second throws if the engine does not answer.
  std::optional<router::Reason> verify(const router::Snapshot& snapshot);
  std::optional<router::Reason> restore(const router::Snapshot& snapshot, router::Lease& lease, double verify_s,
                                        const Transfer& read);
  void set_aside(const router::Snapshot& snapshot, std::string_view cause);

  // Deletes what has expired or is over the budget, and brings back what was set aside.
  void trim();
  // Returns how many it deleted.
  std::size_t purge(const router::Selection& selection);

  // Has an engine write a staging file that only warmline's user can read. Throws std::runtime_error.
  Moved write_privately(const std::string& staging, const Transfer& write) const;

 private:
  struct Aside {
    router::Snapshot snapshot;
    Seconds until;
  };

  void load();
  SnapshotFiles::Published publish(const std::string& staging, Key key, std::uint64_t bytes);
  bool enter(const router::Snapshot& snapshot);
  bool write_file(router::Snapshot& snapshot, const Transfer& write, double& waited_s);
  void report_failed_save(std::string_view outcome, std::string_view cause);
  void report_moved(std::string_view operation, const router::Snapshot& snapshot, double seconds);
  void discard(Key key);
  // These need the lock.
  [[nodiscard]] router::ResumeRules rules_of(const router::Snapshot& snapshot) const;
  bool fits(Key identity, std::size_t tokens);
  void erase(const std::vector<Key>& given_up);
  void review_aside();

  const config::Config& config_;
  router::FleetStore& store_;
  router::Catalog& catalog_;
  Metrics& metrics_;
  std::optional<SnapshotFiles> files_;
  Semaphore checksums_{4};  // each holds a thread of the pool for as long as it reads a whole file
  std::mutex mutex_;
  std::map<Key, std::uint64_t> saving_;               // with the most bytes that each may take
  std::map<Key, SnapshotSizes> sizes_;                // by identity
  std::map<std::string, router::ResumeRules> rules_;  // by model
  std::map<Key, Aside> aside_;                        // in the store, but not in the catalog
  std::atomic<bool> failing_ = false;
};

}  // namespace warmline::workers
