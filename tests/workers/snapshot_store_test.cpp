#include <random>

#include <gtest/gtest.h>

#include "base/clock.hpp"
#include "tests/workers/made_up_slot_file.hpp"
#include "tests/workers/scratch.hpp"
#include "workers/snapshots/transfer.hpp"

namespace warmline::workers {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;
using router::Snapshot;

// One deployment's snapshots, without an engine.
class Host {
 public:
  Host() {
    config.snapshots.dir = scratch / "kv";
    restart();
  }

  void restart() {
    pool_.wind_down();
    manager.reset();
    database_.reset();
    database_.emplace(scratch / "index");
    manager.emplace(config, hasher, *database_, catalog.emplace(config.snapshots.ttl), metrics_, pool_);
  }

  [[nodiscard]] Snapshot snapshot_of(const MadeUpSlotFile& file, const std::string& tenant = "a") const {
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

  Snapshot save(const MadeUpSlotFile& file, const std::string& tenant = "a") {
    scratch.write("saved", file.bytes());
    Snapshot snapshot = snapshot_of(file, tenant);
    store_file(store(), snapshot, open_plain(scratch / "saved", O_RDONLY), router::Rewind::free);
    return snapshot;
  }

  // Empty if it cannot be had.
  std::string load(const Snapshot& snapshot) {
    if (!catalog->find(snapshot.key)) return {};
    const SnapshotManager::SharedFetch fetch = manager->fetch(snapshot, {}, false);
    if (manager->await(*fetch)) return {};
    std::string bytes;
    for (const fs::path& file : files(".tmp")) bytes = scratch.read("kv" / file.filename());
    return bytes;
  }

  bool has(const MadeUpSlotFile& file, const std::string& tenant = "a") {
    const bool is_whole = load(snapshot_of(file, tenant)) == file.bytes();
    EXPECT_TRUE(eventually([&] { return files(".tmp").empty(); }));
    return is_whole;
  }

  [[nodiscard]] std::vector<fs::path> files(std::string_view extension) const {
    std::vector<fs::path> found;
    for (const auto& entry : fs::directory_iterator(config.snapshots.dir)) {
      if (entry.path().extension() == extension) found.push_back(entry.path());
    }
    return found;
  }

  [[nodiscard]] std::uint64_t disk_bytes() const {
    std::uint64_t bytes = 0;
    for (const fs::path& file : files(".pack")) bytes += fs::file_size(file);
    return bytes;
  }

  SnapshotStore& store() { return *manager->store(); }

  const Scratch scratch;
  const Hasher hasher{random_hex(8)};
  config::Config config;

 private:
  Metrics metrics_;
  std::optional<router::Database> database_;

 public:
  std::optional<router::Catalog> catalog;
  std::optional<SnapshotManager> manager;

 private:
  Pool pool_;
};

std::uint64_t size_of(const MadeUpSlotFile& file) { return file.bytes().size(); }

TEST(SnapshotStore, WritesAGrowingConversationOnceAndKeepsItsLatestState) {
  Host host;
  MadeUpSlotFile file;
  for (file.tokens = 200; file.tokens <= 1000; file.tokens += 200) host.save(file);
  file.tokens = 1000;
  EXPECT_LT(host.store().usage().written, size_of(file) * 11 / 10);
  EXPECT_LT(host.disk_bytes(), size_of(file) * 101 / 100);
  host.restart();
  EXPECT_EQ(host.store().usage().snapshots, 1);
  EXPECT_TRUE(host.has(file));
}

TEST(SnapshotStore, SharesAPrefixWithinATenantAndPurgesEveryByteOfOne) {
  Host host;
  const MadeUpSlotFile first{.tokens = 400, .conversation = 1, .shared = 320};
  const MadeUpSlotFile second{.tokens = 400, .conversation = 2, .shared = 320};
  host.save(first, "b");
  const std::uint64_t alone = host.disk_bytes();
  host.save(first);
  host.save(second);
  EXPECT_GT(host.disk_bytes(), 2 * alone);
  EXPECT_LT(host.disk_bytes(), alone * 9 / 4);
  EXPECT_EQ(host.manager->purge({.tenant = "a"}), 2);
  EXPECT_EQ(host.disk_bytes(), alone);
  EXPECT_TRUE(host.has(first, "b"));
}

TEST(SnapshotStore, RewritesAPackForTheChunksThatAnotherSnapshotStillUses) {
  for (const std::uint32_t shared : {64, 320}) {
    Host host;
    const MadeUpSlotFile second{.tokens = 400, .conversation = 2, .shared = shared};
    const Snapshot first = host.save({.tokens = 400, .conversation = 1, .shared = shared});
    host.save(second);
    host.store().discard(first.key);
    host.store().trim();
    EXPECT_EQ(host.disk_bytes() > size_of(second) * 101 / 100,
              shared == 320);  // a pack that is mostly live stays for now
    for (int pack = 0; pack < 2; ++pack) host.store().chunks.collect(unix_now() + 25h);
    EXPECT_EQ(host.disk_bytes(), size_of(second));
    host.restart();
    EXPECT_TRUE(host.has(second));
  }
}

TEST(SnapshotStore, DamageCostsOnlyTheSnapshotsThatUseTheChunkAndTheNextSaveMendsIt) {
  std::mt19937 random(1);
  const std::array<MadeUpSlotFile, 2> both{{{.tokens = 100, .conversation = 1, .shared = 48, .row_elements = 8},
                                            {.tokens = 100, .conversation = 2, .shared = 48, .row_elements = 8}}};
  std::map<int, int> trials_by_survivors;
  for (int trial = 0; trial < 12; ++trial) {
    Host host;
    std::set<fs::path> seen;
    std::vector<fs::path> packs;  // in an order that the seed decides
    for (const MadeUpSlotFile& file : both) {
      host.save(file);
      std::vector<fs::path> added = host.files(".pack");
      std::erase_if(added, [&](const fs::path& pack) { return !seen.insert(pack).second; });
      std::ranges::sort(added, {}, [](const fs::path& pack) { return fs::file_size(pack); });
      packs.insert(packs.end(), added.begin(), added.end());
    }
    const std::string name = "kv" / packs[trial % packs.size()].filename();
    std::string bytes = host.scratch.read(name);
    const std::size_t at = trial == 1 ? 0 : random() % bytes.size();
    trial % 3 == 2 ? bytes.resize(at) : static_cast<void>(bytes[at] ^= 1);
    host.scratch.write(name, bytes);
    int survivors = 0;
    for (const MadeUpSlotFile& file : both) {
      const std::string loaded = host.load(host.snapshot_of(file));
      ASSERT_TRUE(loaded.empty() || loaded == file.bytes());
      survivors += loaded.empty() ? 0 : 1;
      ASSERT_TRUE(eventually([&] { return host.files(".tmp").empty(); }));
    }
    ++trials_by_survivors[survivors];
    for (const MadeUpSlotFile& file : both) host.save(file);
    host.restart();
    for (const MadeUpSlotFile& file : both) EXPECT_TRUE(host.has(file)) << trial;
  }
  EXPECT_TRUE(trials_by_survivors[0] > 0 && trials_by_survivors[1] > 5 && trials_by_survivors[2] == 0);
}

TEST(SnapshotStore, ASaveDoesNotCountOnAPackThatSomeoneHasDeleted) {
  Host host;
  host.save({.tokens = 200});
  for (const fs::path& pack : host.files(".pack")) fs::remove(pack);
  host.save({.tokens = 300});
  EXPECT_TRUE(host.has({.tokens = 300}));
}

TEST(SnapshotStore, KeepsToItsBudgetOfSpaceAndGivesUpMissingFilesFirst) {
  Host host;
  const auto conversation = [](std::uint32_t number) { return MadeUpSlotFile{.tokens = 200, .conversation = number}; };
  host.config.snapshots.max_size = size_of(conversation(0)) * 5 / 2;
  host.save(conversation(1));
  const std::vector<fs::path> own = host.files(".pack");
  host.save(conversation(2));
  for (const fs::path& pack : host.files(".pack")) {
    if (std::ranges::count(own, pack) == 0) fs::remove(pack);
  }
  host.restart();
  host.save(conversation(3));
  EXPECT_TRUE(host.has(conversation(1)));
  host.save(conversation(4));
  EXPECT_LE(host.disk_bytes(), host.config.snapshots.max_size);
  EXPECT_TRUE(host.has(conversation(3)) && host.has(conversation(4)));
}

TEST(SnapshotStore, TheDailyBudgetCountsOnlyNewBytesAndOutlastsARestart) {
  Host host;
  host.config.snapshots.daily_writes = size_of({.tokens = 500});
  host.save({.tokens = 300});
  host.save({.tokens = 400});
  host.restart();
  EXPECT_THROW(host.save({.tokens = 300, .conversation = 1}), SnapshotStore::Refusal);
  EXPECT_TRUE(host.has({.tokens = 400}));
  WriteBudget budget;
  budget.spend(1000, 1000, 10h);
  EXPECT_EQ(budget.left(1000, 16h), 250);
  EXPECT_EQ(budget.left(1000, 99h), 1000);
}

TEST(SnapshotStore, AMoveSendsOnlyWhatTheTargetLacksAndChecksIt) {
  Host from;
  Host to;
  const MadeUpSlotFile file{.tokens = 400};
  to.save({.tokens = 320});
  const Snapshot saved = from.save(file);
  for (const bool harms : {true, false}) {
    const Arriving arriving(*to.manager, to.snapshot_of(file), from.store().chunks.find(saved.key)->manifest);
    std::uint64_t at = 0;
    std::uint64_t sent = 0;
    auto held = arriving.held();
    held.emplace_back(saved.bytes, 0);
    for (const auto& [offset, size] : held) {
      std::string piece = read_piece(from.store().chunks, saved.key, at, offset - at);
      if (harms && !piece.empty()) piece.back() ^= 1;
      arriving.write(std::exchange(at, offset + size), piece);
      sent += piece.size();
    }
    EXPECT_LT(sent, saved.bytes / 4);
    if (harms) {
      EXPECT_THROW(arriving.finish(), std::runtime_error);
    } else {
      arriving.finish();
    }
    EXPECT_EQ(to.has(file), !harms);
  }
}

TEST(SnapshotFiles, ASweepRemovesItsOwnStraysAndOldFilesOfOthersAndNothingElse) {
  using enum SnapshotFiles::Kind;
  const Scratch scratch;
  const SnapshotFiles own(scratch / "kv", Hasher("own"));
  const SnapshotFiles other(scratch / "kv", Hasher("other"));
  const std::vector<fs::path> kept{own.path(pack, {1, 1}), other.path(pack, {1, 1}), scratch / "kv/notes.pack"};
  const std::vector<fs::path> strays{own.path(pack, {1, 2}), own.path(whole, {1, 3}), other.path(pack, {1, 2})};
  for (const auto& list : {kept, strays}) {
    for (const fs::path& file : list) scratch.write("kv" / file.filename(), "x");
  }
  fs::last_write_time(strays.back(), fs::file_time_type::clock::now() - 2h);
  fs::create_symlink(kept.back(), own.path(staged, {1, 4}));
  EXPECT_EQ(own.sweep([](SnapshotFiles::Kind, Key id) { return id.low == 1; }, 1h), 4U);
  for (const fs::path& file : kept) EXPECT_TRUE(fs::exists(file)) << file;
}

TEST(Staging, KeepsWithinItsShareAndOutOfAFolderThatOthersCanEnter) {
  const Scratch scratch;
  scratch.write("kv/other", "");
  const SnapshotFiles disk(scratch / "kv", Hasher("own"));
  Pool pool;
  Staging staging(disk, {scratch / "memory", Hasher("own")}, 1000, pool);
  SharedFile first = staging.in_memory(600);
  ASSERT_TRUE(first);
  scratch.write("kv/" + first->name(), "through the link");
  EXPECT_EQ(scratch.read("memory/" + first->name()), "through the link");
  EXPECT_FALSE(staging.in_memory(600));
  EXPECT_FALSE(staging.in_memory(300, 300));
  first.reset();
  pool.wind_down();
  EXPECT_TRUE(fs::is_empty(scratch / "memory"));
  fs::permissions(scratch / "memory", fs::perms::all);
  EXPECT_FALSE(staging.in_memory(600));
}

}  // namespace
}  // namespace warmline::workers
