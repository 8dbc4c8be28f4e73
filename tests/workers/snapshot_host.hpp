#pragma once

#include <gtest/gtest.h>

#include "base/clock.hpp"
#include "tests/workers/made_up_slot_file.hpp"
#include "tests/workers/scratch.hpp"
#include "workers/snapshots/manager.hpp"

namespace warmline::workers {

// One deployment's snapshots, without an engine.
class SnapshotHost {
 public:
  SnapshotHost() {
    config.snapshots.dir = scratch / "kv";
    restart();
  }

  void restart() {
    pool.wind_down();
    manager.reset();
    database.reset();
    database.emplace(scratch / "index");
    manager.emplace(config, hasher, *database, catalog.emplace(config.snapshots.ttl), metrics, pool);
  }

  [[nodiscard]] router::Snapshot snapshot_of(const MadeUpSlotFile& file, const std::string& tenant = "a") const {
    Tokens tokens(file.tokens, static_cast<Token>(file.conversation + 1));
    std::fill_n(tokens.begin(), std::min(file.shared, file.tokens), 0);
    return {.key = kv_digest(hasher, hasher(tenant), {}, tokens, file.tokens).key(),
            .scope = hasher(tenant),
            .tenant = tenant,
            .tokens = std::make_shared<const Tokens>(tokens),
            .position = file.tokens,
            .bytes = file.bytes().size(),
            .used = unix_now()};
  }

  router::Snapshot save(const MadeUpSlotFile& file, const std::string& tenant = "a") {
    scratch.write("saved", file.bytes());
    router::Snapshot snapshot = snapshot_of(file, tenant);
    store_file(store(), snapshot, open_plain(scratch / "saved", O_RDONLY), router::Rewind::free);
    return snapshot;
  }

  // Empty if it cannot be had.
  std::string load(const router::Snapshot& snapshot) {
    if (!catalog->find(snapshot.key)) return {};
    const SnapshotManager::SharedFetch fetch = manager->fetch(snapshot, {}, false);
    if (manager->await(*fetch)) return {};
    std::string bytes;
    for (const std::filesystem::path& file : files(".tmp")) bytes = scratch.read("kv" / file.filename());
    return bytes;
  }

  bool has(const MadeUpSlotFile& file, const std::string& tenant = "a") {
    const bool is_whole = load(snapshot_of(file, tenant)) == file.bytes();
    EXPECT_TRUE(eventually([&] { return files(".tmp").empty(); }));
    return is_whole;
  }

  [[nodiscard]] std::vector<std::filesystem::path> files(std::string_view extension) const {
    std::vector<std::filesystem::path> found;
    for (const auto& entry : std::filesystem::directory_iterator(config.snapshots.dir)) {
      if (entry.path().extension() == extension) found.push_back(entry.path());
    }
    return found;
  }

  [[nodiscard]] std::uint64_t disk_bytes() const {
    std::uint64_t bytes = 0;
    for (const std::filesystem::path& file : files(".pack")) bytes += std::filesystem::file_size(file);
    return bytes;
  }

  SnapshotStore& store() { return *manager->store(); }

  const Scratch scratch;
  const Hasher hasher{random_hex(8)};
  config::Config config;
  Metrics metrics;
  std::optional<router::Database> database;
  std::optional<router::Catalog> catalog;
  std::optional<SnapshotManager> manager;
  Pool pool;
};

}  // namespace warmline::workers
