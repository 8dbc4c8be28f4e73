#include "workers/snapshots/manager.hpp"

#include <algorithm>

#include <sys/stat.h>

#include "base/clock.hpp"
#include "base/descriptor.hpp"
#include "base/scope_exit.hpp"
#include "telemetry/log.hpp"
#include "telemetry/metric_names.hpp"
#include "workers/calls/http_client.hpp"

namespace warmline::workers {
namespace {

using router::Reason;
using router::Snapshot;

constexpr Seconds time_aside = std::chrono::minutes(1);

bool others_can_write(const std::filesystem::path& dir) {
  struct stat status{};
  return ::stat(dir.c_str(), &status) == 0 &&
         (status.st_uid != ::geteuid() || (status.st_mode & (S_IWGRP | S_IWOTH)) != 0);
}

}  // namespace

Digest kv_digest(const Hasher& hasher, Key scope, Key identity, TokenSpan tokens, std::size_t position) {
  return Digest(hasher).add(scope).add(identity).add(router::hash_tokens(hasher, tokens)).add(position);
}

SnapshotManager::SnapshotManager(const config::Config& config, const Hasher& hasher, router::FleetStore& store,
                                 router::Catalog& catalog, Metrics& metrics)
    : config_(config), store_(store), catalog_(catalog), metrics_(metrics) {
  if (!config.snapshots.enabled) return;
  for (const config::Model& model : config.models) rules_.emplace(model.name, ModelSettings(model).rules);
  files_.emplace(config.snapshots.dir, hasher("deployment").hex().substr(0, 8));
  load();
}

router::ResumeRules SnapshotManager::rules_of(const Snapshot& snapshot) const {
  const auto found = rules_.find(snapshot.model);
  return found == rules_.end() ? router::ResumeRules() : found->second;
}

// A file that is not there may be on a disk that has yet to be mounted.
void SnapshotManager::load() {
  for (Snapshot& snapshot : store_.snapshots()) {
    const Key key = snapshot.key;
    aside_.emplace(key, Aside{std::move(snapshot), {}});
  }
  trim();
  if (!aside_.empty())
    log::warn("{} snapshots are not in snapshots.dir; they count again if their files come back", aside_.size());
  const auto is_indexed = [&](std::string_view hex) {
    const Key key = Key::from_hex(hex).value_or(Key{});
    return aside_.contains(key) || catalog_.find(key);
  };
  const std::size_t strays = files_->sweep(is_indexed, std::chrono::ceil<std::chrono::seconds>(config_.snapshots.ttl));
  if (strays > 0) log::info("removed {} stray snapshot files", strays);
}

void SnapshotManager::expect(const ModelSettings& model, Key identity, const SnapshotSizes& sizes) {
  const std::scoped_lock lock(mutex_);
  rules_.insert_or_assign(model.config.name, model.rules);
  sizes_.try_emplace(identity, sizes);
}

bool SnapshotManager::has_room(Key identity, std::size_t tokens) {
  const std::scoped_lock lock(mutex_);
  return fits(identity, tokens);
}

bool SnapshotManager::fits(Key identity, std::size_t tokens) {
  const auto sizes = sizes_.find(identity);
  if (sizes == sizes_.end()) return false;  // another engine has taken the worker's place
  if (sizes->second.least(tokens) > config_.snapshots.max_size) {
    report_failed_save("too_large", "one is larger than snapshots.max_size");
    return false;
  }
  std::uint64_t needed = sizes->second.most(tokens) + disk_reserve;
  for (const auto& [key, bytes] : saving_) needed += bytes;
  if (files_->free_bytes() >= needed) return true;
  report_failed_save("disk_full", "the disk is full");
  return false;
}

void SnapshotManager::report_failed_save(std::string_view outcome, std::string_view cause) {
  metrics_.add(metric::snapshot_operations, {"save", outcome});
  if (!failing_.exchange(true)) log::warn("snapshots are not being saved: {}", cause);
}

void SnapshotManager::report_moved(std::string_view operation, const Snapshot& snapshot, double seconds) {
  metrics_.add(metric::snapshot_operations, {operation, "ok"});
  metrics_.add(metric::snapshot_seconds, {operation}, seconds);
  metrics_.add(metric::snapshot_traffic, {operation}, static_cast<double>(snapshot.bytes));
}

// An attached engine would create the file under its own umask, but keeps the mode of a file that is there. An engine
// of another user cannot open that file, and has to make its own.
Moved SnapshotManager::write_privately(const std::string& staging, const Transfer& write) const {
  try {
    files_->write(staging, 0, "");
    return write(staging);
  } catch (const std::runtime_error& error) {
    const auto* call = dynamic_cast<const Error*>(&error);
    if ((call != nullptr && call->fault() != Fault::declined) || !others_can_write(config_.snapshots.dir)) throw;
  }
  files_->remove(staging);
  return write(staging);
}

SnapshotFiles::Published SnapshotManager::publish(const std::string& staging, Key key, std::uint64_t bytes) {
  const Semaphore::Pass turn = checksums_.enter();
  return files_->publish(staging, key.hex(), bytes);
}

bool SnapshotManager::write_file(Snapshot& snapshot, const Transfer& write, double& waited_s) {
  const std::string staging = files_->staging_name();
  try {
    const Moved moved = write_privately(staging, write);
    waited_s = moved.waited_s;
    const SnapshotFiles::Published file = publish(staging, snapshot.key, moved.bytes);
    snapshot.bytes = file.bytes;
    snapshot.checksum = file.checksum;
    return true;
  } catch (const std::runtime_error& error) {
    files_->remove(staging);
    report_failed_save("failed", error.what());
    if (const auto* call = dynamic_cast<const Error*>(&error); call != nullptr && call->is_outage()) throw;
    return false;
  }
}

// Its file is in place.
bool SnapshotManager::enter(const Snapshot& snapshot) {
  const std::scoped_lock lock(mutex_);
  const Key key = snapshot.key;
  sizes_.at(snapshot.identity).observe(snapshot.position, snapshot.bytes);
  aside_.erase(key);
  const bool disk_full = files_->free_bytes() < disk_reserve;
  if (disk_full || !catalog_.add(snapshot, rules_of(snapshot))) {
    store_.erase_snapshot(key);
    files_->remove(files_->file_name(key.hex()));
    disk_full ? report_failed_save("disk_full", "the disk is full")
              : report_failed_save("too_large", "one is larger than snapshots.max_size");
    return false;
  }
  store_.put_snapshot(snapshot);
  catalog_.pin(key);
  erase(catalog_.trim(unix_now()));
  catalog_.unpin(key);
  return true;
}

bool SnapshotManager::adopt(const Snapshot& snapshot, const std::string& staging) {
  const ScopeExit removal([&] { files_->remove(staging); });
  {
    const std::scoped_lock lock(mutex_);
    if (catalog_.find(snapshot.key) || !saving_.emplace(snapshot.key, 0).second) return true;
  }
  const ScopeExit done([&] {
    const std::scoped_lock lock(mutex_);
    saving_.erase(snapshot.key);
  });
  if (publish(staging, snapshot.key, snapshot.bytes).checksum == snapshot.checksum) return enter(snapshot);
  files_->remove(files_->file_name(snapshot.key.hex()));
  return false;
}

void SnapshotManager::save(Snapshot snapshot, router::Lease& lease, const Transfer& write) {
  const Key key = snapshot.key;
  {
    const std::scoped_lock lock(mutex_);
    if (catalog_.find(key) || saving_.contains(key) || !fits(snapshot.identity, snapshot.position)) return;
    saving_.emplace(key, sizes_.at(snapshot.identity).most(snapshot.position));
  }
  const ScopeExit done([&] {
    const std::scoped_lock lock(mutex_);
    saving_.erase(key);
  });
  const Stopwatch watch;
  double waited_s = 0;
  if (!write_file(snapshot, write, waited_s)) return;
  if (!enter(snapshot)) return;
  lease.observe_file({snapshot.position, Seconds(watch.seconds() - waited_s)});
  failing_ = false;
  report_moved("save", snapshot, watch.seconds());
}

std::optional<Reason> SnapshotManager::verify(const Snapshot& snapshot) {
  using enum SnapshotFiles::State;
  const Semaphore::Pass turn = checksums_.enter();
  const SnapshotFiles::State state = files_->verify(snapshot.key.hex(), {snapshot.bytes, snapshot.checksum});
  if (state == good) return std::nullopt;
  metrics_.add(metric::snapshot_operations, {"restore", state == unreadable ? "failed" : "damaged"});
  if (state == damaged) {
    log::warn("snapshot {} is deleted: its size or its checksum is wrong", snapshot.key.hex());
    discard(snapshot.key);
  } else if (!lacks_descriptors()) {
    set_aside(snapshot, state == missing ? "its file is missing" : "its file cannot be read");
  }
  return state == unreadable ? Reason::restore_failed : Reason::snapshot_damaged;
}

std::optional<Reason> SnapshotManager::restore(const Snapshot& snapshot, router::Lease& lease, double verify_s,
                                               const Transfer& read) {
  const Stopwatch watch;
  Moved moved;
  if (const auto refusal = if_declined([&] { moved = read(files_->file_name(snapshot.key.hex())); })) {
    metrics_.add(metric::snapshot_operations, {"restore", "failed"});
    set_aside(snapshot, refusal->what());
    return Reason::restore_failed;
  }
  // Waiting for a busy engine says nothing of the disk, and would make a prefill look cheaper than a restore.
  lease.observe_file({snapshot.position, Seconds(verify_s + watch.seconds() - moved.waited_s)});
  catalog_.resumed(snapshot.key, unix_now());
  if (const router::SharedSnapshot used = catalog_.find(snapshot.key)) store_.put_snapshot(*used);
  report_moved("restore", snapshot, verify_s + watch.seconds());
  return std::nullopt;
}

void SnapshotManager::set_aside(const Snapshot& snapshot, std::string_view cause) {
  const std::scoped_lock lock(mutex_);
  if (!catalog_.find(snapshot.key)) return;
  log::warn("snapshot {} is set aside for now: {}", snapshot.key.hex(), cause);
  aside_.insert_or_assign(snapshot.key, Aside{snapshot, unix_now() + time_aside});
  catalog_.discard(snapshot.key);
}

void SnapshotManager::discard(Key key) {
  catalog_.discard(key);
  store_.erase_snapshot(key);
}

void SnapshotManager::erase(const std::vector<Key>& given_up) {
  for (const Key key : given_up) {
    if (saving_.contains(key) || aside_.contains(key)) continue;
    store_.erase_snapshot(key);
    files_->remove(files_->file_name(key.hex()));
    metrics_.add(metric::snapshot_operations, {"delete", "ok"});
  }
}

void SnapshotManager::review_aside() {
  const Seconds now = unix_now();
  std::vector<Key> given_up;
  std::erase_if(aside_, [&](const auto& entry) {
    const auto& [snapshot, until] = entry.second;
    const bool expired = now - snapshot.used > config_.snapshots.ttl;
    const auto bytes = now < until ? std::nullopt : files_->size_of(snapshot.key.hex());
    if (!expired && !bytes) return false;
    if (expired || bytes != snapshot.bytes || !catalog_.add(snapshot, rules_of(snapshot)))
      given_up.push_back(snapshot.key);
    return true;
  });
  erase(given_up);
}

void SnapshotManager::trim() {
  if (!files_) return;
  const std::scoped_lock lock(mutex_);
  review_aside();
  erase(catalog_.trim(unix_now()));
}

std::size_t SnapshotManager::purge(const router::Selection& selection) {
  if (!files_) return 0;
  const std::scoped_lock lock(mutex_);
  const auto selects = [&](const Snapshot& snapshot) {
    return selection.matches(snapshot.tenant, snapshot.model, snapshot.used);
  };
  std::vector<Key> given_up;
  std::size_t count = std::erase_if(aside_, [&](const auto& entry) {
    if (selects(entry.second.snapshot)) given_up.push_back(entry.first);
    return selects(entry.second.snapshot);
  });
  for (const Snapshot& snapshot : catalog_.list()) {
    if (!selects(snapshot)) continue;
    discard(snapshot.key);
    ++count;
  }
  erase(given_up);
  erase(catalog_.trim(unix_now()));
  return count;
}

}  // namespace warmline::workers
