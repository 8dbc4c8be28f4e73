#include "workers/snapshots/manager.hpp"

#include <sys/resource.h>
#include <sys/stat.h>

#include "base/clock.hpp"
#include "base/scope_exit.hpp"
#include "telemetry/log.hpp"
#include "telemetry/metric_names.hpp"
#include "workers/calls/http_client.hpp"
#include "workers/launch/devices.hpp"
#include "workers/snapshots/slot_file.hpp"

// The way from an engine into the store.
namespace warmline::workers {
namespace {

using router::Snapshot;

constexpr std::uint64_t default_memory_share = 4;  // one part in so many

// An engine's threads wait for one another, so one that loses its core slows them all. Only Linux has a priority for
// each thread.
void yield_to_engines() {
#ifdef __linux__
  constexpr int niceness = 10;
  ::setpriority(PRIO_PROCESS, 0, niceness);
#endif
}

bool others_may(const std::filesystem::path& dir, mode_t access) {
  struct stat status{};
  return ::stat(dir.c_str(), &status) == 0 && (status.st_uid != ::geteuid() || (status.st_mode & access) != 0);
}

}  // namespace

Digest kv_digest(const Hasher& hasher, Key scope, Key identity, TokenSpan tokens, std::size_t position) {
  return Digest(hasher).add(scope).add(identity).add(router::hash_tokens(hasher, tokens)).add(position);
}

void store_file(SnapshotStore& store, const Snapshot& snapshot, const Descriptor& file,
                std::optional<router::Rewind> rewind) {
  SlotFile found = read_slot_file(snapshot.bytes, std::bind_front(read_at, std::cref(file)));
  Manifest manifest{found.layout};
  read_blocks(file, found.layout, {},
              [&](std::size_t, std::string_view bytes) { manifest.chunks.push_back(hash_chunk(bytes)); });
  const auto source = [&](const std::vector<bool>& wanted, const BlockVisitor& visit) {
    read_blocks(file, found.layout, wanted, visit);
  };
  if (rewind && !found.has_every_token) rewind = router::Rewind::checkpoints;
  store.keep(snapshot, std::move(manifest), source, rewind);
}

SnapshotManager::SnapshotManager(const config::Config& config, const Hasher& hasher, router::Database& database,
                                 router::Catalog& catalog, Metrics& metrics, Pool& pool)
    : catalog_(catalog), metrics_(metrics), pool_(pool) {
  if (!config.snapshots.enabled) return;
  store_.emplace(config, hasher, database, catalog, metrics);
  staging_.emplace(store_->files, SnapshotFiles(Staging::memory_dir(), hasher),
                   config.snapshots.memory.value_or(usable_memory() / default_memory_share), pool);
}

void SnapshotManager::expect(Key identity, const SnapshotSizes& sizes, Reach reach) {
  const std::scoped_lock lock(mutex_);
  engines_.try_emplace(identity, Known{sizes}).first->second.reach = reach;
}

bool SnapshotManager::has_room(Key identity, std::size_t tokens) {
  std::unique_lock lock(mutex_);
  const auto known = engines_.find(identity);
  if (known == engines_.end()) return false;  // another engine has taken the worker's place
  const std::uint64_t bytes = known->second.sizes.least(tokens);
  lock.unlock();
  try {
    store_->require_room(bytes);
    return true;
  } catch (const SnapshotStore::Refusal& refusal) {
    report_failed_save(refusal);
    return false;
  }
}

void SnapshotManager::report_failed_save(const std::runtime_error& error) {
  const auto* refusal = dynamic_cast<const SnapshotStore::Refusal*>(&error);
  metrics_.add(metric::snapshot_operations, {"save", refusal != nullptr ? refusal->outcome : "failed"});
  if (!failing_.exchange(true)) log::warn("snapshots are not being saved: {}", error.what());
}

void SnapshotManager::report_moved(std::string_view operation, const Snapshot& snapshot, double seconds) {
  metrics_.add(metric::snapshot_seconds, {operation}, seconds);
  metrics_.add(metric::snapshot_traffic, {operation}, static_cast<double>(snapshot.bytes));
}

SharedFile SnapshotManager::stage(std::uint64_t bytes, Place place) {
  if (SharedFile file = place == Place::memory ? staging_->in_memory(bytes) : nullptr) return file;
  store_->make_room_to_stage(bytes);
  return staging_->on_disk(bytes);
}

// An attached engine would create the file under its own umask, but keeps the mode of a file that is there. An engine
// of another user cannot open that file, and has to make its own. In a private folder on the disk no file is made
// first, since ext4 sends a file that was truncated to the disk as soon as it is closed.
Moved SnapshotManager::write_privately(const StagedFile& file, const Transfer& write) const {
  const std::filesystem::path dir = file.path().parent_path();
  if (file.place() == Place::disk && !others_may(dir, S_IXGRP | S_IXOTH)) return write(file.name());
  try {
    static_cast<void>(file.create());
    return write(file.name());
  } catch (const std::runtime_error& error) {
    const auto* call = dynamic_cast<const Error*>(&error);
    if ((call != nullptr && call->fault() != Fault::declined) || !others_may(dir, S_IWGRP | S_IWOTH)) throw;
  }
  file.remove();
  return write(file.name());
}

std::shared_ptr<void> SnapshotManager::announce(Key key) {
  std::unique_lock lock(mutex_);
  if (catalog_.find(key) || !unwritten_.emplace(key, nullptr).second) return nullptr;
  lock.unlock();
  catalog_.pin(key);
  const auto end = [key](SnapshotManager* self) {
    self->catalog_.unpin(key);
    const std::scoped_lock again(self->mutex_);
    self->unwritten_.erase(key);
    self->changed_.notify_all();
  };
  return {this, end};
}

bool SnapshotManager::offer(const Snapshot& snapshot, const SharedFile& file, router::Rewind rewind,
                            std::vector<std::shared_ptr<void>> held) {
  std::unique_lock lock(mutex_);
  engines_.at(snapshot.identity).sizes.observe(snapshot.position, snapshot.bytes);
  unwritten_[snapshot.key] = file;
  lock.unlock();
  if (!store_->offer(snapshot)) return false;
  pool_.post(
      [this, snapshot, file, rewind, until_written = std::move(held)] { write_behind(snapshot, *file, rewind); });
  return true;
}

void SnapshotManager::take_in(const Snapshot& snapshot, const std::function<void(const Descriptor&)>& fill) {
  std::unique_lock lock(mutex_);
  const Reach reach = engines_.at(snapshot.identity).reach;
  lock.unlock();
  store_->require_room(snapshot.bytes);
  const SharedFile file = stage(snapshot.bytes, reach.place);
  fill(file->create());
  const std::shared_ptr<void> until_written = announce(snapshot.key);
  if (until_written && !offer(snapshot, file, reach.rewind, {until_written}))
    throw std::runtime_error("its model's resume rules do not admit it");
}

void SnapshotManager::save(Snapshot snapshot, Reach reach, router::Lease& lease, const Transfer& write) {
  const std::shared_ptr<void> until_written = announce(snapshot.key);
  if (!until_written) return;
  std::unique_lock lock(mutex_);
  const std::uint64_t most_bytes = engines_.at(snapshot.identity).sizes.most(snapshot.position);
  lock.unlock();
  try {
    const SharedFile file = stage(most_bytes, reach.place);
    std::shared_ptr<Semaphore> place;
    if (file->place() == Place::disk) place = saves_on_disk_.enter();
    const Stopwatch watch;
    const Moved moved = write_privately(*file, write);
    if (plain_size(file->path()) != moved.bytes) throw std::runtime_error("the engine's file is missing or cut short");
    file->set_size(snapshot.bytes = moved.bytes);
    report_moved("save", snapshot, watch.seconds());
    if (!offer(snapshot, file, reach.rewind, {until_written, place})) return;
    lease.observe_save({snapshot.position, Seconds(watch.seconds() - moved.waited_s)});
  } catch (const std::runtime_error& error) {
    report_failed_save(error);
    if (const auto* call = dynamic_cast<const Error*>(&error); call != nullptr && call->is_outage()) throw;
  }
}

void SnapshotManager::write_behind(const Snapshot& snapshot, const StagedFile& file, router::Rewind rewind) {
  const Semaphore::Pass turn = hashing_.enter();
  if (!catalog_.find(snapshot.key)) return store_->discard(snapshot.key);  // a later state has overtaken it
  try {
    on_own_thread([&] {
      yield_to_engines();
      store_file(*store_, snapshot, open_plain(file.path(), O_RDONLY), rewind);
    });
    metrics_.add(metric::snapshot_operations, {"save", "ok"});
    failing_ = false;
  } catch (const std::runtime_error& error) {
    store_->discard(snapshot.key);
    report_failed_save(error);
  }
}

void SnapshotManager::await_writes(std::optional<Key> snapshot) {
  std::unique_lock lock(mutex_);
  std::vector<Key> keys;
  for (const auto& [key, file] : unwritten_) {
    if (snapshot.value_or(key) == key) keys.push_back(key);
  }
  for (const Key key : keys) changed_.wait(lock, [&] { return !unwritten_.contains(key); });
}

}  // namespace warmline::workers
