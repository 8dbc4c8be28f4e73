#include "router/store/database.hpp"

#include <atomic>
#include <fstream>
#include <mutex>
#include <random>
#include <thread>
#include <utility>

#include <rocksdb/perf_level.h>
#include <rocksdb/write_batch.h>
#include <spdlog/spdlog.h>

#include "base/waits.hpp"
#include "router/store/backlog.hpp"
#include "router/store/codec.hpp"
#include "router/store/families.hpp"

namespace warmline::router {
namespace {

namespace fs = std::filesystem;
constexpr std::size_t mib = std::size_t{1} << 20U;
constexpr std::size_t max_buffered_bytes = 256 * mib;
constexpr std::string_view format_file = "WARMLINE_FORMAT";
constexpr auto batch_window = std::chrono::milliseconds(10);
// After a batch of many changes, the next one gathers for longer: much of a batch's cost is fixed.
constexpr std::size_t many_changes = 100;
constexpr auto busy_batch_window = std::chrono::milliseconds(40);
constexpr std::size_t behind_bytes = max_buffered_bytes / 4;
constexpr int memory_only_reads = 64;        // each takes a few microseconds
thread_local std::optional<int> reads_left;  // NOLINT(*-non-const-global-variables): the scope of a MemoryOnly
constexpr auto reopen_interval = std::chrono::milliseconds(500);

// The version has a file of its own, because opening RocksDB already writes to the folder.
void claim_format(const fs::path& dir) {
  fs::create_directories(dir);
  const fs::path file = dir / format_file;
  int version = 0;
  std::ifstream(file) >> version;
  if (version > Database::format_version) {
    throw std::runtime_error(
        fmt::format("{} has format {}, and this warmline reads up to {}: upgrade, or use another data_dir",
                    dir.string(), version, Database::format_version));
  }
  std::error_code not_ours;
  fs::permissions(dir, fs::perms::owner_all,
                  not_ours);  // it holds prompts, in files of any mode that were made earlier
  if (version != Database::format_version) std::ofstream(file) << Database::format_version << '\n';
}

// By default, each thread counts every comparison of keys.
void count_nothing() { rocksdb::SetPerfLevel(rocksdb::kDisable); }

rocksdb::Status load_secret(rocksdb::DB& db, std::string& secret) {
  rocksdb::Status status = db.Get({}, "secret", &secret);
  if (!status.IsNotFound()) return status;
  std::random_device entropy;
  for (secret.clear(); secret.size() < 32;) secret += static_cast<char>(entropy());
  rocksdb::WriteOptions durable;
  durable.sync = true;
  return db.Put(durable, "secret", secret);
}

std::unique_ptr<Families> open_or_set_aside(const fs::path& dir, std::string& secret) {
  std::unique_ptr<Families> db;
  const auto attempt = [&] {
    claim_format(dir);
    db = std::make_unique<Families>();
    const rocksdb::Status opened = db->open(dir);
    return opened.ok() ? load_secret(db->db(), secret) : opened;
  };
  rocksdb::Status status = attempt();
  if (status.IsCorruption() || status.IsPathNotFound()) {
    db.reset();
    const fs::path store = fs::canonical(dir);
    const fs::path aside = store.string() + ".corrupt";
    spdlog::error("the index is corrupt ({}). It is set aside as {}, and the cache starts empty", status.ToString(),
                  aside.string());
    if (fs::exists(aside / format_file)) fs::remove_all(aside);  // only the latest is kept
    fs::rename(store, aside);
    claim_format(store);
    status = attempt();
  }
  if (status.ok()) return db;
  const std::string cause = status.ToString();
  const bool locked =
      cause.find("While lock file") != std::string::npos || cause.find("lock hold by") != std::string::npos;
  if (!locked) throw std::runtime_error(fmt::format("cannot open {}: {}", dir.string(), cause));
  throw std::runtime_error(fmt::format(
      "another warmline is using the data folder {}. Stop it, or choose another folder with --data-dir, or with "
      "data_dir in the config",
      dir.parent_path().string()));
}

}  // namespace

class Database::State {
 public:
  explicit State(const fs::path& dir) : dir_(dir), db_(open_or_set_aside(dir, secret)), writer_([this] { run(); }) {}
  State(const State&) = delete;
  State& operator=(const State&) = delete;
  State(State&&) = delete;
  State& operator=(State&&) = delete;

  ~State() {
    {
      const std::scoped_lock lock(mutex_);
      closing_ = true;
      changed_.notify_all();
    }
    writer_.join();
  }

  std::optional<std::string> get(const std::string& key) {
    std::shared_ptr<Families> db;
    {
      const std::scoped_lock lock(mutex_);
      if (const Changes::Value* found = backlog_.find(key)) return std::optional<std::string>(*found);
      db = db_;
    }
    const Families::Handle family = db ? db->find(key) : nullptr;
    if (!family) return std::nullopt;
    std::string value;
    count_nothing();
    if (reads_left) {
      bool found = false;
      if (--*reads_left >= 0 && !db->db().KeyMayExist({}, family.get(), key, &value, &found)) return std::nullopt;
      if (!found || value.empty()) throw MemoryOnly::WouldBlock();
      return value;
    }
    const rocksdb::Status status = db->db().Get({}, family.get(), key, &value);
    if (!status.ok() && !status.IsNotFound()) fail(status.ToString());
    return status.ok() ? std::optional(std::move(value)) : std::nullopt;
  }

  void change(std::string_view key, Changes::Value value) {
    const std::scoped_lock lock(mutex_);
    if (backlog_.size_bytes() > max_buffered_bytes) {
      fail("the disk does not keep up");
      if (backlog_.size_bytes() > 2 * max_buffered_bytes && backlog_.find(key) == nullptr) return;
      value.reset();  // the older value would be stale
    }
    if (backlog_.empty()) changed_.notify_all();
    backlog_.set(key, value);
    note_backlog();
  }

  void flush() {
    std::unique_lock lock(mutex_);
    const std::uint64_t goal = hurry();
    changed_.wait(lock, [&] { return rounds_ >= goal; });
  }

  void wait_while_behind(std::chrono::milliseconds limit) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return !behind; }, limit);
  }

  bool sync_within(std::chrono::milliseconds limit) {
    std::unique_lock lock(mutex_);
    const std::uint64_t goal = rounds_ + (in_round_ ? 2 : 1);
    awaited_ = wants_sync_ = true;
    changed_.notify_all();
    changed_.wait(lock, [&] { return broken_ || synced_rounds_ >= goal; }, limit);
    return synced_rounds_ >= goal;
  }

  void fail(const std::string& cause) {
    if (errors++ == 0)
      spdlog::error("the index failed: {}. Requests are still answered, but may miss the cache", cause);
  }

  // Null while it cannot be opened again.
  std::shared_ptr<Families> handle() {
    const std::scoped_lock lock(mutex_);
    return db_;
  }

  std::string secret;
  std::atomic<std::uint64_t> errors = 0;
  std::atomic<bool> behind = false;
  std::atomic<bool> stops_compacting = false;

 private:
  // Waiting does not help a store that cannot be written.
  void note_backlog() { behind.store(!broken_ && backlog_.size_bytes() > behind_bytes, std::memory_order_relaxed); }

  // Ends the gathering of changes. Returns the count of rounds at which all so far have had their turn.
  std::uint64_t hurry() {
    if (backlog_.empty()) return rounds_;
    awaited_ = true;
    changed_.notify_all();
    return rounds_ + (in_round_ ? 2 : 1);
  }

  void run() {
    count_nothing();
    std::unique_lock lock(mutex_);
    for (bool last = false; !last;) {
      changed_.wait(lock, [&] { return closing_ || awaited_ || !backlog_.empty(); });
      const auto window = busy_ ? busy_batch_window : batch_window;
      changed_.wait(lock, [&] { return closing_ || (awaited_ && !broken_); }, broken_ ? reopen_interval : window);
      awaited_ = false;
      last = closing_;
      in_round_ = true;
      const bool syncs = std::exchange(wants_sync_, false);
      if (broken_) reopen(lock);
      for (std::size_t left = broken_ ? 0 : backlog_.seal(); left > 0 && !broken_; --left) write_oldest(lock);
      if (syncs && !broken_) sync(lock);
      in_round_ = false;
      ++rounds_;
      if (syncs && !broken_) synced_rounds_ = rounds_;
      changed_.notify_all();
    }
  }

  void sync(std::unique_lock<std::mutex>& lock) {
    lock.unlock();
    const rocksdb::Status status = db_->db().SyncWAL();
    if (!status.ok()) fail(status.ToString());
    lock.lock();
    broken_ = !status.ok();
  }

  void write_oldest(std::unique_lock<std::mutex>& lock) {
    const Changes& oldest = backlog_.oldest();
    lock.unlock();
    const auto changes = oldest.sorted();
    rocksdb::WriteBatch batch(oldest.size_bytes() + (8 * changes.size()));
    rocksdb::Status status;
    for (const auto& [key, value] : changes) {
      Families::Handle family;
      if (status.ok()) status = db_->find_or_create(key, family);
      if (status.ok()) status = value ? batch.Put(family.get(), key, *value) : batch.Delete(family.get(), key);
    }
    if (status.ok()) status = db_->db().Write({}, &batch);
    if (!status.ok()) fail(status.ToString());
    lock.lock();
    busy_ = changes.size() >= many_changes;
    broken_ = !status.ok();
    if (broken_) return note_backlog();
    Changes written = backlog_.take_oldest();
    const bool was_behind = behind;
    note_backlog();
    if (was_behind && !behind) changed_.notify_all();
    lock.unlock();
    written.clear();
    lock.lock();
    backlog_.reuse(std::move(written));
  }

  // The old handle serves reads until there is room, and no reader holds it.
  void reopen(std::unique_lock<std::mutex>& lock) {
    const std::size_t needed = Families::flush_bytes + backlog_.size_bytes();
    lock.unlock();
    std::error_code unknown;
    const bool has_room = fs::space(dir_, unknown).available >= needed && !unknown;
    lock.lock();
    if (!has_room || db_.use_count() > 1) return;
    std::shared_ptr<Families> old = std::move(db_);
    lock.unlock();
    old.reset();
    auto fresh = std::make_unique<Families>();
    fresh->open(dir_).ok() ? spdlog::info("the index is open again") : fresh.reset();
    lock.lock();
    db_ = std::move(fresh);
    broken_ = db_ == nullptr;
  }

  const fs::path dir_;
  std::mutex mutex_;
  std::shared_ptr<Families> db_;  // only the writer replaces it
  bool broken_ = false;           // a write has failed, so changes wait in the buffer
  bool busy_ = false;
  bool awaited_ = false;
  bool wants_sync_ = false;
  Condition changed_;
  Backlog backlog_{Families::memtable_bytes};  // a memtable takes a whole batch, so none may be much larger
  bool in_round_ = false;
  std::uint64_t rounds_ = 0;
  std::uint64_t synced_rounds_ = 0;
  bool closing_ = false;
  std::thread writer_;
};

MemoryOnly::MemoryOnly() { reads_left = memory_only_reads; }
MemoryOnly::~MemoryOnly() { reads_left.reset(); }

Database::Database(const fs::path& dir) : state_(std::make_unique<State>(dir)) {}
Database::~Database() = default;

std::optional<std::string> Database::get(const std::string& key) const { return state_->get(key); }
void Database::put(std::string_view key, std::string_view value) { state_->change(key, value); }
void Database::erase(std::string_view key) { state_->change(key, std::nullopt); }
void Database::flush() { state_->flush(); }
bool Database::is_behind() const { return state_->behind.load(std::memory_order_relaxed); }
void Database::wait_while_behind(std::chrono::milliseconds limit) { state_->wait_while_behind(limit); }
bool Database::sync_within(std::chrono::milliseconds limit) { return state_->sync_within(limit); }
const std::string& Database::secret() const { return state_->secret; }
std::uint64_t Database::errors() const { return state_->errors; }

void Database::scan(std::string_view prefix, const Visitor& visit, std::string_view first) {
  flush();
  rocksdb::ReadOptions options;
  options.fill_cache = false;
  const std::shared_ptr<Families> db = state_->handle();
  if (!db) return state_->fail("it is not open");
  const Families::Handle family = db->find(prefix);
  if (!family) return;
  const std::unique_ptr<rocksdb::Iterator> at(db->db().NewIterator(options, family.get()));
  for (at->Seek(std::max(prefix, first)); at->Valid() && at->key().starts_with(prefix); at->Next()) {
    if (!visit(at->key().ToStringView(), at->value().ToStringView())) break;
  }
  if (!at->status().ok()) state_->fail(at->status().ToString());
}

void Database::empty_log() {
  flush();
  const std::shared_ptr<Families> db = state_->handle();
  if (!db) return state_->fail("it is not open");
  for (const Families::Handle& family : db->all()) {
    const rocksdb::Status status = db->db().Flush({}, family.get());
    if (!status.ok() && !status.IsColumnFamilyDropped()) state_->fail(status.ToString());
  }
}

bool Database::compact(std::string_view family_name) {
  const std::uint64_t known_errors = errors();
  empty_log();
  rocksdb::CompactRangeOptions options;
  options.bottommost_level_compaction = rocksdb::BottommostLevelCompaction::kForce;
  options.exclusive_manual_compaction = true;
  // Deleted texts must leave the disk, so every blob file is written anew.
  options.blob_garbage_collection_policy = rocksdb::BlobGarbageCollectionPolicy::kForce;
  options.blob_garbage_collection_age_cutoff = 1;
  options.canceled = &state_->stops_compacting;
  const std::shared_ptr<Families> db = state_->handle();
  const Families::Handle family = db ? db->find(family_name) : nullptr;
  rocksdb::Status status;
  if (family) on_own_thread([&] { status = db->db().CompactRange(options, family.get(), nullptr, nullptr); });
  if (!status.ok() && !state_->stops_compacting) state_->fail(status.ToString());
  return status.ok() && errors() == known_errors;
}

bool Database::compact_daily(std::string_view family, Seconds now) {
  const std::string key = "compacted/" + std::string(family);
  Seconds last{};
  const bool is_first = !Decoder(get(key).value_or(""))(last);
  const bool is_done = !is_first && now - last >= std::chrono::hours(24) && compact(family);
  if (is_first || is_done) put(key, Encoder()(now).take());
  return is_done;
}

bool Database::drop(std::string_view family) {
  flush();
  const std::shared_ptr<Families> db = state_->handle();
  const rocksdb::Status status = db ? db->drop(family) : rocksdb::Status::IOError("it is not open");
  if (!status.ok()) state_->fail(status.ToString());
  return status.ok();
}

void Database::stop_compacting() { state_->stops_compacting = true; }

std::vector<std::string> Database::families() const {
  const std::shared_ptr<Families> db = state_->handle();
  std::vector<std::string> names;
  if (!db) return names;
  for (const Families::Handle& family : db->all()) names.push_back(family->GetName());
  return names;
}

std::uint64_t Database::size_bytes(std::string_view families) const {
  const std::shared_ptr<Families> db = state_->handle();
  if (!db) return 0;
  using Properties = rocksdb::DB::Properties;
  std::uint64_t total = 0;
  for (const Families::Handle& family : db->all()) {
    if (!family->GetName().starts_with(families)) continue;
    for (const std::string* part :
         {&Properties::kLiveSstFilesSize, &Properties::kLiveBlobFileSize, &Properties::kCurSizeAllMemTables}) {
      if (std::uint64_t bytes = 0; db->db().GetIntProperty(family.get(), *part, &bytes)) total += bytes;
    }
  }
  return total;
}

}  // namespace warmline::router
