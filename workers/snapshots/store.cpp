#include "workers/snapshots/store.hpp"

#include "base/clock.hpp"
#include "base/private_dir.hpp"
#include "base/scope_exit.hpp"
#include "router/store/codec.hpp"
#include "telemetry/log.hpp"
#include "telemetry/metric_names.hpp"
#include "workers/model_settings.hpp"

namespace warmline::workers {
namespace {

using router::Snapshot;

constexpr Seconds time_aside = std::chrono::minutes(1);
constexpr const char* budget_key = "snapshot-writes";

SnapshotStore::Refusal disk_full() { return {"disk_full", "the disk is full"}; }
SnapshotStore::Refusal too_large() { return {"too_large", "one is larger than snapshots.max_size"}; }
SnapshotStore::Refusal over_budget() { return {"over_budget", "snapshots.daily_writes is used up"}; }

}  // namespace

SnapshotStore::SnapshotStore(const config::Config& config, const Hasher& hasher, router::Database& database,
                             router::Catalog& catalog, Metrics& metrics)
    : files(config.snapshots.dir, hasher),
      chunks(files, database),
      config_(config.snapshots),
      hasher_(hasher),
      database_(database),
      records_(database, hasher),
      catalog_(catalog),
      metrics_(metrics) {
  create_private_dir(files.dir());
  for (const config::Model& model : config.models) rules_.emplace(model.name, ModelSettings(model).rules);
  router::Decoder(database.get(budget_key).value_or(""))(budget_);
  load();
}

// A file that is not there may be on a disk that has yet to be mounted.
void SnapshotStore::load() {
  for (Snapshot& snapshot : records_.snapshots()) {
    const Key key = snapshot.key;
    if (chunks.find(key) || snapshot.whole_file_checksum != 0) {
      aside_.emplace(key, Aside{std::move(snapshot), {}});
    } else {
      erase(key);
    }
  }
  for (const Key key : chunks.snapshots()) {
    if (!aside_.contains(key)) erase(key);
  }
  discard_broken();
  const auto is_wanted = [&](SnapshotFiles::Kind kind, Key id) {
    using enum SnapshotFiles::Kind;
    return kind == pack ? chunks.has_pack(id) : kind == whole && aside_.contains(id) && !chunks.find(id);
  };
  const std::size_t strays = files.sweep(is_wanted, std::chrono::ceil<std::chrono::seconds>(config_.ttl));
  if (strays > 0) log::info("removed {} stray snapshot files", strays);
  trim();
  const auto is_missing = [&](const auto& entry) {
    return !plain_size(files.path(SnapshotFiles::Kind::whole, entry.first));
  };
  if (const auto missing = std::ranges::count_if(aside_, is_missing); missing > 0)
    log::warn("{} snapshots are missing from snapshots.dir; they will be used if their files come back", missing);
}

Key SnapshotStore::domain_of(const Snapshot& snapshot) const {
  return chain(hasher_, snapshot.scope, snapshot.identity);
}

void SnapshotStore::set_rules(const std::string& model, const router::ResumeRules& rules) {
  const std::scoped_lock lock(mutex_);
  rules_.insert_or_assign(model, rules);
}

SnapshotStore::Usage SnapshotStore::usage() const {
  const ChunkStore::Size size = chunks.size();
  const std::scoped_lock lock(mutex_);
  return {size.snapshots, size.bytes, budget_.left(config_.daily_writes, unix_now()), written_, spared_};
}

void SnapshotStore::require_room(std::uint64_t bytes) const {
  const Usage used = usage();
  if (bytes > config_.max_size) throw too_large();
  if (files.free_bytes() + used.bytes < bytes + disk_reserve) throw disk_full();
  // The budget refills all the time. Without this floor, engines would pause for saves that are then refused.
  if (used.writes_left < std::min(bytes, config_.daily_writes / 100)) throw over_budget();
}

// What is set aside goes first, since its files may be gone for good.
bool SnapshotStore::make_room(std::uint64_t on_disk, std::uint64_t in_budget, Key spared) {
  const std::uint64_t free_bytes = files.free_bytes();
  const auto fits = [&] {
    const ChunkStore::Size size = chunks.size();
    return size.collected_bytes + in_budget <= config_.max_size &&
           (on_disk == 0 || free_bytes + size.bytes - size.collected_bytes >= on_disk + disk_reserve);
  };
  if (on_disk > 0 && free_bytes + chunks.size().bytes < on_disk + disk_reserve) return false;
  erase_given_up();
  if (!fits()) {
    std::vector<Key> order = catalog_.least_useful_first(unix_now());
    std::unique_lock lock(mutex_);
    for (const auto& [key, aside] : aside_) order.insert(order.begin(), key);
    lock.unlock();
    for (auto key = order.begin(); key != order.end() && !fits(); ++key) {
      if (*key == spared || !chunks.find(*key)) continue;
      catalog_.find(*key) ? catalog_.discard(*key) : discard(*key);
      erase_given_up();
    }
  }
  const bool has_room = fits();
  collect();
  return has_room && chunks.size().bytes + in_budget <= config_.max_size;  // dead packs may have had to stay
}

void SnapshotStore::make_room_to_stage(std::uint64_t bytes) {
  // The file and its chunks are on the disk together. Unless both fit, nothing is deleted for them.
  if (files.free_bytes() + chunks.size().bytes < (2 * bytes) + disk_reserve) throw disk_full();
  if (files.free_bytes() >= bytes + disk_reserve) return;
  const Semaphore::Pass alone = writing_.enter();
  if (!make_room(bytes, 0)) throw disk_full();
}

void SnapshotStore::count_written(std::string_view outcome, std::uint64_t bytes) {
  if (bytes == 0) return;
  written_ += bytes;
  metrics_.add(metric::snapshot_stored, {outcome}, static_cast<double>(bytes));
  const std::scoped_lock lock(mutex_);
  budget_.spend(bytes, config_.daily_writes, unix_now());
  database_.put(budget_key, router::Encoder()(budget_).take());
}

void SnapshotStore::collect(const std::set<Key>& purged) {
  // On a full disk, the database may be unwritable for lack of that very room.
  const std::uint64_t rewritten = chunks.collect(unix_now(), purged, files.free_bytes() < disk_reserve);
  count_written("rewritten", rewritten);
  if (rewritten > 0) discard_broken();
}

bool SnapshotStore::offer(const Snapshot& snapshot) {
  const std::scoped_lock lock(mutex_);
  aside_.erase(snapshot.key);
  return catalog_.find(snapshot.key) || catalog_.add(snapshot, rules_[snapshot.model]);
}

void SnapshotStore::keep(const Snapshot& snapshot, Manifest manifest, const ChunkStore::Source& source,
                         std::optional<router::Rewind> rewind) {
  const Key key = snapshot.key;
  const auto listed =
      std::make_shared<const ChunkStore::Listed>(ChunkStore::Listed{domain_of(snapshot), std::move(manifest)});
  const Semaphore::Pass alone = writing_.enter();
  catalog_.pin(key);
  // The key's earlier manifest keeps its chunks under another key, until the new one is written.
  const ChunkStore::SharedListed earlier = chunks.find(key);
  const Key earlier_key = random_key();
  if (earlier) chunks.list(earlier_key, earlier);
  const ScopeExit end([&] {
    chunks.remove(earlier_key);
    catalog_.unpin(key);
  });
  try {
    if (snapshot.bytes > config_.max_size) throw too_large();
    chunks.list(key, listed);
    const std::vector<bool> lacks = chunks.lacking(*listed);
    const std::uint64_t bytes = bytes_of(listed->manifest.layout, lacks);
    const bool counts = snapshot.whole_file_checksum == 0;  // a conversion from format 1 does not
    if (counts && bytes > usage().writes_left) throw over_budget();
    if (!make_room(bytes, bytes, key)) throw files.free_bytes() < bytes + disk_reserve ? disk_full() : too_large();
    chunks.write(key, lacks, source);
    if (counts) count_written("written", bytes);
    metrics_.add(metric::snapshot_stored, {"spared"}, static_cast<double>(snapshot.bytes - bytes));
    spared_ += snapshot.bytes - bytes;
    if (!offer(snapshot)) throw std::runtime_error("its model's resume rules do not admit one");
  } catch (const std::runtime_error&) {
    if (earlier && chunks.find(key)) {
      chunks.list(key, earlier);
      chunks.write(key, {}, [](const std::vector<bool>&, const BlockVisitor&) {});
    } else {
      chunks.remove(key);
    }
    throw;
  }
  chunks.remove(earlier_key);
  if (const router::SharedSnapshot offered = catalog_.find(key)) records_.put_snapshot(*offered);
  if (rewind) catalog_.thin_out_before(key, *rewind);
  erase_given_up();
  collect();
}

void SnapshotStore::note_use(Key key) {
  catalog_.resumed(key, unix_now());
  const std::scoped_lock lock(mutex_);
  if (const router::SharedSnapshot used = catalog_.find(key)) records_.put_snapshot(*used);
}

void SnapshotStore::set_aside(const Snapshot& snapshot, std::string_view cause) {
  const std::scoped_lock lock(mutex_);
  if (!catalog_.find(snapshot.key)) return;
  log::warn("snapshot {} failed, and will be tried again in a minute: {}", snapshot.key.hex(), cause);
  aside_.insert_or_assign(snapshot.key, Aside{snapshot, unix_now() + time_aside});
  catalog_.discard(snapshot.key);
}

void SnapshotStore::erase(Key key) {
  if (chunks.find(key)) metrics_.add(metric::snapshot_operations, {"delete", "ok"});
  records_.erase_snapshot(key);
  chunks.remove(key);
}

void SnapshotStore::discard(Key key) {
  ::unlink(files.path(SnapshotFiles::Kind::whole, key).c_str());
  const std::scoped_lock lock(mutex_);
  catalog_.discard(key);
  aside_.erase(key);
  erase(key);
}

void SnapshotStore::discard_broken() {
  for (const Key key : chunks.broken()) {
    log::warn("snapshot {} is deleted: a chunk of it has the wrong size or checksum", key.hex());
    discard(key);
  }
}

void SnapshotStore::erase_given_up() {
  const std::scoped_lock lock(mutex_);
  for (const Key key : catalog_.trim(unix_now())) {
    if (!aside_.contains(key)) erase(key);
  }
}

void SnapshotStore::review_aside() {
  const Seconds now = unix_now();
  std::unique_lock lock(mutex_);
  const std::map<Key, Aside> all = aside_;
  lock.unlock();
  for (const auto& [key, aside] : all) {
    const ChunkStore::SharedListed listed = now < aside.until ? nullptr : chunks.find(key);
    const bool is_back = listed && std::ranges::count(chunks.lacking(*listed), true) == 0;
    if (now - aside.snapshot.used > config_.ttl || (is_back && !offer(aside.snapshot))) discard(key);
  }
}

void SnapshotStore::trim() {
  const Semaphore::Pass alone = writing_.enter();
  review_aside();
  make_room(0, 0);
}

std::size_t SnapshotStore::purge(const router::Selection& selection) {
  const Semaphore::Pass alone = writing_.enter();
  std::vector<Snapshot> selected = catalog_.list();
  std::unique_lock lock(mutex_);
  for (const auto& [key, aside] : aside_) selected.push_back(aside.snapshot);
  lock.unlock();
  std::set<Key> domains;  // whatever their age, since a pack that stays may have chunks of the older ones
  for (const Snapshot& snapshot : selected) {
    if (selection.matches(snapshot.tenant, snapshot.model, {})) domains.insert(domain_of(snapshot));
  }
  std::erase_if(selected, [&](const Snapshot& s) { return !selection.matches(s.tenant, s.model, s.used); });
  for (const Snapshot& snapshot : selected) discard(snapshot.key);
  // One that was given up while a turn used it is no longer listed in the catalog.
  for (const Key key : chunks.snapshots()) {
    const std::scoped_lock again(mutex_);
    if (!catalog_.find(key) && !aside_.contains(key)) erase(key);
  }
  collect(domains);
  return selected.size();
}

}  // namespace warmline::workers
