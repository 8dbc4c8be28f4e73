// RocksDB with its column families, and the options that each is opened with.
#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include <rocksdb/db.h>

namespace warmline::router {

// Thread-safe. A handle must not outlive it.
class Families {
 public:
  using Handle = std::shared_ptr<rocksdb::ColumnFamilyHandle>;

  static constexpr std::size_t memtable_bytes = std::size_t{4} << 20U;
  static constexpr std::size_t flush_bytes = 8 * memtable_bytes;

  // Only this may be called first, and only once.
  rocksdb::Status open(const std::filesystem::path& dir);
  [[nodiscard]] rocksdb::DB& db() const { return *db_; }

  // The family of a key, as Database describes it. Null if it does not exist.
  [[nodiscard]] Handle find(std::string_view key) const;
  // For one thread.
  rocksdb::Status find_or_create(std::string_view key, Handle& handle);
  [[nodiscard]] std::vector<Handle> all() const;
  rocksdb::Status drop(std::string_view key);

 private:
  [[nodiscard]] rocksdb::ColumnFamilyOptions options_of(std::string_view name) const;

  std::shared_ptr<rocksdb::Cache> cache_;
  std::unique_ptr<rocksdb::DB> db_;
  mutable std::mutex mutex_;
  std::map<std::string, Handle, std::less<>> handles_;
};

}  // namespace warmline::router
