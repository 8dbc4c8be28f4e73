// Conversations and their snapshots' chunks, in a place that all hosts of a cluster read and write.
#pragma once

#include "config/config.hpp"
#include "router/speeds.hpp"
#include "router/store/index.hpp"
#include "workers/remote/bucket.hpp"
#include "workers/remote/known_chunks.hpp"
#include "workers/remote/names.hpp"
#include "workers/remote/sweep_plan.hpp"
#include "workers/snapshots/chunk_store.hpp"

namespace warmline::workers::remote {

// Throws ConfigError if the environment lacks what S3 needs.
[[nodiscard]] std::shared_ptr<Objects> objects_at(std::string_view remote);

// Hosts take no locks. Packs are written before the entry that names them and never change, so one that dies leaves
// only objects that a later sweep deletes. Whatever a race or a fault takes away is missed by a fetch, and is sent
// again by the conversation's next upload.
//
// Calls wait, and throw std::runtime_error, which is a Failure if the tier is the cause. Thread-safe.
class Tier {
 public:
  // The names that a conversation has in the tier. Both may be empty.
  struct Filed {
    std::string entry;
    std::string alias;
  };

  struct Found {
    Entry entry;
    bool is_own = false;  // it is as of one of the requests that were asked for, and does not just open alike
  };

  struct Upload {
    Trail trail;
    std::optional<Alias> alias;
    Seconds used{};
    std::string copy;
    ChunkStore::SharedListed snapshot;  // may be null
    Filed replaces;
  };

  Tier(const config::Config& config, std::shared_ptr<Objects> objects, router::Database& database, ChunkStore& chunks,
       Metrics& metrics, Pool& pool);

  // False from a failure to read it until `look` has reached it again. No turn should wait for it meanwhile.
  [[nodiscard]] bool is_up() const { return is_up_; }
  void mark_down(std::string_view cause);
  // A purge makes the result say true, and waits until it is destroyed.
  [[nodiscard]] Cancelled until_purge(Cancelled also) const;

  // The entry as of the latest of the trail's requests. With `takes_kin`, it may instead be one that opens alike, as
  // after an edit.
  [[nodiscard]] std::optional<Found> find(const Trail& trail, bool takes_kin, const Cancelled& cancelled);
  [[nodiscard]] std::optional<Found> find(const Alias& alias, const Cancelled& cancelled);
  // Notes where the chunks of an entry's snapshot lie.
  void learn(const Entry& entry, const Manifest& manifest);

  // Of the chunks that the store lacks, by the speed of earlier fetches.
  [[nodiscard]] Seconds time_to_fetch(const ChunkStore::Listed& snapshot) const;
  // Writes the engine's file of an entry's snapshot. Only the chunks that the store lacks come from the tier.
  void fetch(const Entry& entry, const ChunkStore::Listed& snapshot, const Descriptor& file,
             const Cancelled& cancelled);

  // Sends the chunks that the tier lacks, and then the entry.
  Filed put(Upload upload, const Cancelled& cancelled);
  // A sweep leaves this much room for packs that no entry names yet.
  [[nodiscard]] std::uint64_t largest_snapshot() const { return config_.remote_max_size / 8; }

  // Marks it up or down. If it is up, returns the time of the latest sweep. It throws nothing.
  std::optional<Seconds> look(const Cancelled& cancelled);
  // Looks when that is due, and sweeps if no other host has lately. Call it about once a second. It throws nothing.
  void tend(const Cancelled& cancelled);
  // Returns how many conversations it deleted.
  std::size_t purge(const router::Selection& selection, const Cancelled& cancelled);

 private:
  static constexpr std::size_t most_connections = 32;  // of all fetches. S3 gives each only a part of a fast link

  using Places = std::vector<std::optional<KnownChunks::Place>>;

  // The object under the likeliest of the names, or else under the first that exists.
  struct Picked;
  [[nodiscard]] std::optional<Picked> pick(const std::vector<std::string>& names, bool takes_kin,
                                           const Cancelled& cancelled);
  [[nodiscard]] std::optional<Found> open_entry(const Picked& picked, const Cancelled& cancelled);
  [[noreturn]] void delete_damaged(const std::string& name, const Cancelled& cancelled);
  // By block.
  [[nodiscard]] std::vector<bool> not_in_store(const ChunkStore::Listed& snapshot) const;
  void fetch_share(const Entry& entry, const Manifest& manifest, const std::vector<bool>& share, const Descriptor& file,
                   const Cancelled& cancelled);

  [[nodiscard]] Places places_of(const std::string& space, const Manifest& manifest, const Cancelled& cancelled);
  [[nodiscard]] Places send_chunks(const std::string& space, const ChunkStore::Listed& snapshot,
                                   const Cancelled& cancelled);
  void send_pack(const std::string& space, const ChunkStore::Listed& snapshot, const std::vector<bool>& share,
                 Places& places, const Cancelled& cancelled);
  void send(const std::string& name, std::string bytes, const Cancelled& cancelled);

  void sweep_if_due(Seconds latest_sweep, const Cancelled& cancelled);
  [[nodiscard]] Survey survey(std::vector<Object> objects, const Cancelled& cancelled);
  void erase(const std::vector<std::string>& names, const Cancelled& cancelled);
  // Runs `work` for each number below `count`, so many at once. The first failure cancels the rest, and is thrown.
  void for_each(std::size_t count, std::size_t at_once, const Cancelled& cancelled,
                const std::function<void(std::size_t, const Cancelled&)>& work);

  const config::Snapshots& config_;
  const Seconds ttl_;
  const Sealer sealer_;
  const Names names_{sealer_};
  Bucket bucket_;
  KnownChunks known_;
  ChunkStore& chunks_;
  Metrics& metrics_;
  Pool& pool_;
  Semaphore sending_;  // one snapshot at a time, or a system prompt would go once for each that has it
  Semaphore sweeping_;
  Semaphore receiving_{most_connections};
  std::atomic<bool> is_up_ = true;
  std::atomic<std::size_t> fetches_ = 0;          // under way
  std::atomic<std::uint64_t> unswept_bytes_ = 0;  // that this host has sent since a sweep
  mutable std::mutex mutex_;
  std::shared_ptr<std::atomic<bool>> is_purging_ = std::make_shared<std::atomic<bool>>(false);
  router::Ratio seconds_per_byte_;
  // These are steady times.
  Seconds speed_expires_{};
  Seconds rate_free_at_{};
  Seconds next_look_{};
  Seconds next_sweep_{};  // after one has failed
  Seconds went_down_{};
  Seconds time_down_{};
};

}  // namespace warmline::workers::remote
