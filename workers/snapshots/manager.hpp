// Carries snapshots between engines and the store, by way of staged files.
#pragma once

#include <atomic>
#include <map>
#include <mutex>

#include "router/queue/scheduler.hpp"
#include "workers/snapshots/moved.hpp"
#include "workers/snapshots/sizes.hpp"
#include "workers/snapshots/staging.hpp"
#include "workers/snapshots/store.hpp"

namespace warmline::workers {

// Names a state. `tokens` include any lookahead.
[[nodiscard]] Digest kv_digest(const Hasher& hasher, Key scope, Key identity, TokenSpan tokens, std::size_t position);

// Cuts an engine's file into chunks, and keeps it. Throws std::runtime_error.
void store_file(SnapshotStore& store, const router::Snapshot& snapshot, const Descriptor& file,
                std::optional<router::Rewind> rewind);

// An engine only waits for its own save or restore. A saved file can be restored at once, and is written to the store
// in the background. Calls block, unless they say otherwise. Thread-safe.
class SnapshotManager {
 public:
  // Has an engine write or read the file of this name. It throws Error.
  using Transfer = std::function<Moved(const std::string& file)>;

  // A snapshot's file, as it is put together. That stops when the last holder lets go.
  struct Fetch;
  using SharedFetch = std::shared_ptr<Fetch>;

  // What an engine can do with its files.
  struct Reach {
    Place place = Place::disk;  // memory: it can use files there too
    router::Rewind rewind = router::Rewind::checkpoints;
    bool is_other_user = false;
  };

  // The pool need not exist yet.
  SnapshotManager(const config::Config& config, const Hasher& hasher, router::Database& database,
                  router::Catalog& catalog, Metrics& metrics, Pool& pool);

  // Both are null if snapshots are off.
  [[nodiscard]] SnapshotStore* store() { return store_ ? &*store_ : nullptr; }
  [[nodiscard]] Staging* staging() { return staging_ ? &*staging_ : nullptr; }
  [[nodiscard]] SnapshotStore::Usage usage() const { return store_ ? store_->usage() : SnapshotStore::Usage(); }

  // Comes before an engine's first save. The sizes hold for its identity until real files tell more.
  void expect(Key identity, const SnapshotSizes& sizes, Reach reach);
  // Whether a state of this many tokens could be kept.
  [[nodiscard]] bool has_room(Key identity, std::size_t tokens);
  // `snapshot` lacks its size. A failure is counted, and thrown only if the engine did not answer.
  void save(router::Snapshot snapshot, Reach reach, router::Lease& lease, const Transfer& write);
  // As `save`, for a state that was saved elsewhere. `fill` writes its whole file. Throws std::runtime_error.
  void take_in(const router::Snapshot& snapshot, const std::function<void(const Descriptor& file)>& fill);
  // Has an engine write a file that only warmline's user can read. Throws std::runtime_error.
  Moved write_privately(const StagedFile& file, const Transfer& write) const;
  // In memory if `place` allows that and there is room. Throws std::runtime_error.
  [[nodiscard]] SharedFile stage(std::uint64_t bytes, Place place);

  // These three do not block. The first two are for a turn that may need the snapshot later: they use only spare
  // memory, and may give null.
  [[nodiscard]] SharedFetch read_ahead(const router::Snapshot& snapshot);
  [[nodiscard]] SharedFetch read_latest_ahead(std::string_view tenant, std::string_view model);
  // With `beside_save`, it leaves the memory to that save, since only a save makes the engine wait for the disk.
  [[nodiscard]] SharedFetch fetch(const router::Snapshot& snapshot, Reach reach, bool beside_save);
  // Both return why the snapshot cannot be used, if it cannot. They throw Error if the wait is cancelled, or the engine
  // does not answer.
  std::optional<router::Reason> await(Fetch& fetch, const Cancelled& cancelled = {});
  std::optional<router::Reason> restore(const Fetch& fetch, router::Lease& lease, double awaited_s,
                                        const Transfer& read);

  // Returns once the files that are saved by now have been written to the store, or only this snapshot's.
  void await_writes(std::optional<Key> snapshot = std::nullopt);
  // Returns how many it deleted. Throws std::runtime_error.
  std::size_t purge(const router::Selection& selection);

 private:
  struct Known {
    SnapshotSizes sizes;
    Reach reach;
  };

  // The snapshot counts as unwritten while the result lives. Null if it is there already, or on its way.
  [[nodiscard]] std::shared_ptr<void> announce(Key key);
  // Offers a staged file, and has it written. `held` is let go after that. False if its model's rules do not admit it.
  bool offer(const router::Snapshot& snapshot, const SharedFile& file, router::Rewind rewind,
             std::vector<std::shared_ptr<void>> held);
  void write_behind(const router::Snapshot& snapshot, const StagedFile& file, router::Rewind rewind);
  void report_failed_save(const std::runtime_error& error);
  void report_moved(std::string_view operation, const router::Snapshot& snapshot, double seconds);
  [[nodiscard]] SharedFetch start_fetch(const router::Snapshot& snapshot, Reach reach, std::uint64_t spare,
                                        bool is_ahead);
  void put_together(Fetch& fetch, const std::function<bool()>& is_unwanted);
  [[nodiscard]] std::optional<router::Reason> judge_failure(const Fetch& fetch, const std::runtime_error& error);

  router::Catalog& catalog_;
  Metrics& metrics_;
  Pool& pool_;
  std::optional<SnapshotStore> store_;
  std::optional<Staging> staging_;
  Semaphore hashing_{3};        // each has a thread of its own
  Semaphore saves_on_disk_{4};  // that wait to be written
  Semaphore fetching_{2};
  Semaphore reading_ahead_;
  std::mutex mutex_;
  Condition changed_;
  std::map<Key, Known> engines_;         // by identity
  std::map<Key, SharedFile> unwritten_;  // null while the engine saves
  std::multimap<Key, std::weak_ptr<Fetch>> fetches_;
  std::atomic<bool> failing_ = false;
};

}  // namespace warmline::workers
