#include "router/store/families.hpp"

#include <rocksdb/cache.h>
#include <rocksdb/env.h>
#include <rocksdb/filter_policy.h>
#include <rocksdb/listener.h>
#include <rocksdb/table.h>
#include <rocksdb/version.h>

#include "router/store/database.hpp"

namespace warmline::router {
namespace {

constexpr std::size_t block_cache_bytes = std::size_t{32} << 20U;
constexpr std::size_t row_block_bytes = std::size_t{32} << 10U;
constexpr std::size_t smallest_blob = 1024;  // bytes

// Debian's RocksDB 7.8 aborts when it writes to its own log after that has once failed on a full disk. Failures are
// reported from the statuses of calls instead.
class NoLog final : public rocksdb::Logger {
 public:
  NoLog() : Logger(rocksdb::HEADER_LEVEL) {}
  using Logger::Logv;
  void Logv(const char* /*format*/, va_list /*arguments*/) override {}
};

// Its recovery from a full disk can go on with the write-ahead log that failed, and then aborts too. The store is
// opened anew instead.
class NoRecovery final : public rocksdb::EventListener {
 public:
  void OnErrorRecoveryBegin(rocksdb::BackgroundErrorReason /*reason*/, rocksdb::Status /*error*/,
                            bool* recover) override {
    *recover = false;
  }
};

std::string_view family_of(std::string_view key) {
  return key.starts_with('@') ? key.substr(0, key.find(':')) : rocksdb::kDefaultColumnFamilyName;
}

}  // namespace

rocksdb::ColumnFamilyOptions Families::options_of(std::string_view name) const {
  // Table format and compression are pinned, so that RocksDB 7.8 and later releases read each other's files.
  rocksdb::BlockBasedTableOptions table;
  table.format_version = 5;
  table.block_cache = cache_;
  rocksdb::ColumnFamilyOptions options;
  options.compression = rocksdb::kLZ4Compression;
  options.write_buffer_size = memtable_bytes;
  options.max_write_buffer_number = 2 * flush_bytes / memtable_bytes;
  if (name.starts_with(Database::appended_families)) {
    table.block_size = row_block_bytes;
    options.disable_auto_compactions = true;
    options.min_write_buffer_number_to_merge = flush_bytes / memtable_bytes;
  } else {
    table.filter_policy.reset(rocksdb::NewBloomFilterPolicy(10));
    options.memtable_prefix_bloom_size_ratio = 0.02;
    options.memtable_whole_key_filtering = true;
  }
  if (name == Database::text_family) {
    // Blob files are written once. In the tables, every compaction would copy the texts again.
    options.enable_blob_files = true;
    options.min_blob_size = smallest_blob;
    options.blob_cache = cache_;
    options.blob_compression_type = rocksdb::kLZ4Compression;
  }
  options.table_factory.reset(rocksdb::NewBlockBasedTableFactory(table));
  return options;
}

rocksdb::Status Families::open(const std::filesystem::path& dir) {
  cache_ = rocksdb::NewLRUCache(block_cache_bytes);
  rocksdb::DBOptions options;
  options.create_if_missing = true;
  options.allow_fallocate = false;
  options.max_open_files = 256;
  options.max_total_wal_size = 4 * flush_bytes;  // a quiet family would otherwise keep every log
  options.info_log = std::make_shared<NoLog>();
  options.listeners = {std::make_shared<NoRecovery>()};
  std::vector<std::string> names;
  // If the list cannot be read, the store is new, or opening it tells what is wrong.
  if (!rocksdb::DB::ListColumnFamilies(options, dir.string(), &names).ok()) names = {rocksdb::kDefaultColumnFamilyName};
  std::vector<rocksdb::ColumnFamilyDescriptor> described;
  described.reserve(names.size());
  for (const std::string& name : names) described.emplace_back(name, options_of(name));
  std::vector<rocksdb::ColumnFamilyHandle*> opened;
#if ROCKSDB_MAJOR >= 10
  rocksdb::Status status = rocksdb::DB::Open(options, dir.string(), described, &opened, &db_);
#else
  rocksdb::DB* db = nullptr;
  rocksdb::Status status = rocksdb::DB::Open(options, dir.string(), described, &opened, &db);
  db_.reset(db);
#endif
  for (rocksdb::ColumnFamilyHandle* handle : opened) handles_.emplace(handle->GetName(), handle);
  return status;
}

Families::Handle Families::find(std::string_view key) const {
  const std::scoped_lock lock(mutex_);
  const auto found = handles_.find(family_of(key));
  return found == handles_.end() ? nullptr : found->second;
}

rocksdb::Status Families::find_or_create(std::string_view key, Handle& handle) {
  handle = find(key);
  if (handle) return {};
  const std::string name(family_of(key));
  rocksdb::ColumnFamilyHandle* created = nullptr;
  rocksdb::Status status = db_->CreateColumnFamily(options_of(name), name, &created);
  handle.reset(created);
  const std::scoped_lock lock(mutex_);
  if (handle) handles_.emplace(name, handle);
  return status;
}

std::vector<Families::Handle> Families::all() const {
  const std::scoped_lock lock(mutex_);
  std::vector<Handle> handles;
  handles.reserve(handles_.size());
  for (const auto& [name, handle] : handles_) handles.push_back(handle);
  return handles;
}

// The files go with the last handle.
rocksdb::Status Families::drop(std::string_view key) {
  const Handle handle = find(key);
  rocksdb::Status status = handle ? db_->DropColumnFamily(handle.get()) : rocksdb::Status();
  const std::scoped_lock lock(mutex_);
  if (handle && status.ok()) handles_.erase(handle->GetName());
  return status;
}

}  // namespace warmline::router
