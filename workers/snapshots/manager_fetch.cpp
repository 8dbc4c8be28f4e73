#include <sys/stat.h>

#include "base/clock.hpp"
#include "base/scope_exit.hpp"
#include "telemetry/log.hpp"
#include "telemetry/metric_names.hpp"
#include "workers/calls/http_client.hpp"
#include "workers/snapshots/manager.hpp"

// The way from the store into an engine.
namespace warmline::workers {
namespace {

using router::Reason;
using router::Snapshot;

constexpr std::uint64_t largest_share = std::uint64_t{64} << 20U;  // of a file, that one reader takes at a time
constexpr Seconds fetch_poll{0.02};

// A pack has failed, and not the staged file.
struct Unreadable : std::system_error {
  explicit Unreadable(const std::system_error& cause) : std::system_error(cause) {}
};

struct Unwanted : std::runtime_error {
  Unwanted() : std::runtime_error("no turn needs it") {}
};

}  // namespace

struct SnapshotManager::Fetch {
  Snapshot snapshot;
  Place place = Place::disk;
  // The manager's lock guards these, and the last two only until it is done.
  bool is_for_other_user = false;
  std::uint64_t spare = 0;
  bool is_ahead = false;
  bool is_done = false;
  SharedFile file;
  std::optional<Reason> failure;
};

SnapshotManager::SharedFetch SnapshotManager::read_ahead(const Snapshot& snapshot) {
  std::unique_lock lock(mutex_);
  const auto known = engines_.find(snapshot.identity);
  if (known != engines_.end() && known->second.reach.place != Place::memory) return nullptr;
  lock.unlock();
  return start_fetch(snapshot, {Place::memory}, snapshot.bytes, true);
}

SnapshotManager::SharedFetch SnapshotManager::read_latest_ahead(std::string_view tenant, std::string_view model) {
  const router::SharedSnapshot latest = catalog_.latest(tenant, model);
  return latest ? read_ahead(*latest) : nullptr;
}

SnapshotManager::SharedFetch SnapshotManager::fetch(const Snapshot& snapshot, Reach reach, bool beside_save) {
  return start_fetch(snapshot, reach, beside_save ? snapshot.bytes : 0, false);
}

SnapshotManager::SharedFetch SnapshotManager::start_fetch(const Snapshot& snapshot, Reach reach, std::uint64_t spare,
                                                          bool is_ahead) {
  const std::scoped_lock lock(mutex_);
  std::erase_if(fetches_, [](const auto& entry) { return entry.second.expired(); });
  for (auto [at, end] = fetches_.equal_range(snapshot.key); at != end; ++at) {
    SharedFetch begun = at->second.lock();
    if (!begun || begun->place != reach.place || (begun->is_done && !begun->file)) continue;
    begun->is_for_other_user = begun->is_for_other_user || reach.is_other_user;
    begun->spare = std::min(begun->spare, spare);
    begun->is_ahead = begun->is_ahead && is_ahead;
    changed_.notify_all();
    return begun;
  }
  auto fetch = std::make_shared<Fetch>(Fetch{snapshot, reach.place, reach.is_other_user, spare, is_ahead});
  const auto unwritten = unwritten_.find(snapshot.key);
  if (unwritten != unwritten_.end() && unwritten->second && unwritten->second->place() >= reach.place)
    std::tie(fetch->file, fetch->is_done) = std::pair(unwritten->second, true);
  fetches_.emplace(snapshot.key, fetch);
  if (fetch->is_done) return fetch;
  pool_.post([this, fetch] {
    std::optional<Reason> failure;
    try {
      put_together(*fetch, [&] { return fetch.use_count() == 1; });
    } catch (const std::runtime_error& error) {
      failure = judge_failure(*fetch, error);
    }
    const std::scoped_lock again(mutex_);
    if (failure) std::tie(fetch->file, fetch->failure) = std::pair(nullptr, failure);
    fetch->is_done = true;
    changed_.notify_all();
  });
  return fetch;
}

void SnapshotManager::put_together(Fetch& fetch, const std::function<bool()>& is_unwanted) {
  const Snapshot& snapshot = fetch.snapshot;
  // Once it is done, no other turn joins it.
  const auto give_up_if = [&](const auto& condition) {
    const std::scoped_lock lock(mutex_);
    if (!condition()) return;
    std::tie(fetch.is_done, fetch.file) = std::pair(true, nullptr);
    throw Unwanted();
  };
  await_writes(snapshot.key);
  const ChunkStore::SharedListed listed = store_->chunks.find(snapshot.key);
  if (!listed) throw std::runtime_error("it has been deleted");
  const auto is_ahead = [&] {
    const std::scoped_lock lock(mutex_);
    return fetch.is_ahead;
  };
  // Reading ahead holds up no turn that has a slot, and leaves half of the memory to those.
  Semaphore::Pass turn =
      is_ahead() ? reading_ahead_.enter([&] { return !is_ahead() || is_unwanted(); }) : fetching_.enter();
  const std::uint64_t half_of_memory = staging_->max_memory() / 2;
  std::unique_lock lock(mutex_);
  const std::uint64_t spare = std::max(fetch.spare, fetch.is_ahead ? half_of_memory : 0);
  lock.unlock();
  if (!turn) turn = fetching_.enter();
  give_up_if(is_unwanted);
  SharedFile file = fetch.place == Place::memory ? staging_->in_memory(snapshot.bytes, spare) : nullptr;
  give_up_if([&] { return !file && fetch.is_ahead; });
  if (!file) file = stage(snapshot.bytes, Place::disk);
  const Descriptor out = file->create();
  lock.lock();
  fetch.file = file;
  lock.unlock();

  // While one reader waits for the disk, the other writes. Beside an engine's own work, one is enough, so the
  // second starts only when a turn does nothing but wait.
  const Layout& layout = listed->manifest.layout;
  const std::vector<std::vector<bool>> shares = shares_of(layout, {}, std::min(largest_share, layout.bytes / 4));
  std::size_t taken = 0;
  const auto take_share = [&](bool is_second) {
    std::unique_lock own(mutex_);
    changed_.wait(own, [&] { return !is_second || fetch.spare == 0 || taken >= shares.size(); });
    return taken++;
  };
  std::atomic<std::size_t> readers = 0;
  run_together(pool_, 2, [&] {
    const bool is_second = readers++ > 0;
    const ScopeExit stop_the_other([&] {
      const std::scoped_lock own(mutex_);
      taken = shares.size();
      changed_.notify_all();
    });
    ChunkStore::Reader reader(store_->chunks, listed->domain);
    const auto fill = [&](std::size_t block, std::span<char> bytes) {
      give_up_if(is_unwanted);
      try {
        reader.read(listed->manifest.chunks[block], bytes);
      } catch (const std::system_error& error) {
        throw Unreadable(error);
      }
    };
    for (std::size_t share = take_share(is_second); share < shares.size(); share = take_share(is_second))
      write_blocks(out, layout, shares[share], fill);
  });
}

std::optional<Reason> SnapshotManager::judge_failure(const Fetch& fetch, const std::runtime_error& error) {
  if (dynamic_cast<const ChunkStore::Damaged*>(&error) != nullptr) {
    metrics_.add(metric::snapshot_operations, {"restore", "damaged"});
    store_->discard_broken();
    return Reason::snapshot_damaged;
  }
  if (dynamic_cast<const Unwanted*>(&error) != nullptr) return Reason::restore_failed;
  const auto* unreadable = dynamic_cast<const Unreadable*>(&error);
  const bool is_missing = unreadable != nullptr && unreadable->code() == std::errc::no_such_file_or_directory;
  metrics_.add(metric::snapshot_operations, {"restore", is_missing ? "damaged" : "failed"});
  if (unreadable == nullptr) {
    log::warn("snapshot {} cannot be read from the disk: {}", fetch.snapshot.key.hex(), error.what());
  } else if (!lacks_descriptors()) {
    store_->set_aside(fetch.snapshot, is_missing ? "a file of it is missing" : "a file of it cannot be read");
  }
  return is_missing ? Reason::snapshot_damaged : Reason::restore_failed;
}

std::optional<Reason> SnapshotManager::await(Fetch& fetch, const Cancelled& cancelled) {
  std::unique_lock lock(mutex_);
  fetch.spare = 0;
  changed_.notify_all();
  while (!changed_.wait(lock, [&] { return fetch.is_done; }, fetch_poll)) {
    if (cancelled && cancelled()) throw client_gone();
  }
  if (!fetch.file) return fetch.failure.value_or(Reason::restore_failed);
  const bool is_for_other_user = fetch.is_for_other_user;
  lock.unlock();
  if (is_for_other_user)
    ::fchmodat(AT_FDCWD, fetch.file->path().c_str(), S_IRUSR | S_IWUSR | S_IRGRP | S_IROTH, AT_SYMLINK_NOFOLLOW);
  return std::nullopt;
}

std::optional<Reason> SnapshotManager::restore(const Fetch& fetch, router::Lease& lease, double awaited_s,
                                               const Transfer& read) {
  const Snapshot& snapshot = fetch.snapshot;
  const Stopwatch watch;
  Moved moved;
  if (const auto refusal = if_declined([&] { moved = read(fetch.file->name()); })) {
    metrics_.add(metric::snapshot_operations, {"restore", "failed"});
    store_->set_aside(snapshot, refusal->what());
    return Reason::restore_failed;
  }
  // Waiting for a busy engine says nothing of the disk, and would make a prefill look cheaper than a restore.
  lease.observe_restore({snapshot.position, Seconds(awaited_s + watch.seconds() - moved.waited_s)});
  store_->note_use(snapshot.key);
  metrics_.add(metric::snapshot_operations, {"restore", "ok"});
  report_moved("restore", snapshot, awaited_s + watch.seconds());
  return std::nullopt;
}

// A turn that holds a staged file is served cold.
std::size_t SnapshotManager::purge(const router::Selection& selection) {
  if (!store_) return 0;
  std::unique_lock lock(mutex_);
  std::multimap<Key, SharedFile> staged(unwritten_.begin(), unwritten_.end());
  lock.unlock();
  await_writes();
  const std::size_t count = store_->purge(selection);
  lock.lock();
  for (const auto& [key, weak] : fetches_) {
    if (const SharedFetch fetch = weak.lock()) staged.emplace(key, fetch->file);
  }
  lock.unlock();
  for (const auto& [key, file] : staged) {
    if (file && !catalog_.find(key)) file->remove();
  }
  return count;
}

}  // namespace warmline::workers
