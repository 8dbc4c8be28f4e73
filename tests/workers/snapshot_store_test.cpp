#include <csignal>
#include <random>

#include <gtest/gtest.h>
#include <sys/resource.h>

#include "tests/workers/snapshot_host.hpp"
#include "workers/snapshots/transfer.hpp"

namespace warmline::workers {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;
using router::Snapshot;

std::uint64_t size_of(const MadeUpSlotFile& file) { return file.bytes().size(); }

TEST(SnapshotStore, WritesAGrowingConversationOnceAndKeepsItsLatestState) {
  SnapshotHost host;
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
  SnapshotHost host;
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
    SnapshotHost host;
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
    SnapshotHost host;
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
  SnapshotHost host;
  host.save({.tokens = 200});
  for (const fs::path& pack : host.files(".pack")) fs::remove(pack);
  host.save({.tokens = 300});
  EXPECT_TRUE(host.has({.tokens = 300}));
}

TEST(SnapshotStore, AFailedWriteLeavesTheEarlierSnapshotOfItsKey) {
  SnapshotHost host;
  const MadeUpSlotFile file{.tokens = 200};
  const Snapshot saved = host.save(file);
  Manifest other = host.store().chunks.find(saved.key)->manifest;
  for (ChunkHash& hash : other.chunks) hash[0] ^= 1;
  const auto unreadable = [](const std::vector<bool>&, const BlockVisitor&) { throw std::runtime_error("no file"); };
  EXPECT_THROW(host.store().keep(saved, other, unreadable), std::runtime_error);
  host.restart();
  EXPECT_TRUE(host.has(file));
}

TEST(SnapshotStore, KeepsDeadPacksWhileACrashWouldBringTheirSnapshotsBack) {
  SnapshotHost host;
  const Snapshot saved = host.save({.tokens = 200});
  rlimit usual{};
  ::getrlimit(RLIMIT_FSIZE, &usual);
  const rlimit no_writes{0, usual.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  ::setrlimit(RLIMIT_FSIZE, &no_writes);
  host.store().discard(saved.key);
  host.store().trim();
  ::setrlimit(RLIMIT_FSIZE, &usual);
  std::signal(SIGXFSZ, handler);
  EXPECT_EQ(host.disk_bytes(), saved.bytes);
  EXPECT_TRUE(eventually([&] {
    host.store().trim();
    return host.disk_bytes() == 0;
  }));
}

TEST(SnapshotStore, ATurnThatJoinsAReadAheadGetsAFileThatItsEngineCanRead) {
  SnapshotHost host;
  const Snapshot saved = host.save({.tokens = 200});
  const SnapshotManager::SharedFetch ahead = host.manager->read_ahead(saved);
  ASSERT_FALSE(host.manager->await(*ahead));
  const auto joined = host.manager->fetch(saved, {.place = Place::memory, .is_other_user = true}, false);
  ASSERT_EQ(joined, ahead);
  ASSERT_FALSE(host.manager->await(*joined));
  EXPECT_NE(fs::status(host.files(".tmp").at(0)).permissions() & fs::perms::others_read, fs::perms::none);
}

TEST(SnapshotStore, ATurnStopsWaitingForItsFileWhenItIsCancelled) {
  SnapshotHost host;
  const MadeUpSlotFile file{.tokens = 200};
  const Snapshot snapshot = host.snapshot_of(file);
  const Snapshot other = host.save({.tokens = 100, .conversation = 1});
  host.manager->expect({}, {0, 1, 0}, {Place::memory});
  // A file that is in memory gets to the disk only by way of the store, which is busy for as long as this runs.
  const auto hold_up = [&](const std::vector<bool>&, const BlockVisitor&) {
    host.manager->take_in(snapshot, [&](const Descriptor& out) { write_at(out, 0, file.bytes()); });
    const SnapshotManager::SharedFetch fetch = host.manager->fetch(snapshot, {Place::disk}, false);
    EXPECT_THROW(host.manager->await(*fetch, [] { return true; }), Error);
  };
  host.store().keep(other, host.store().chunks.find(other.key)->manifest, hold_up);
  host.manager->await_writes();
  ASSERT_TRUE(eventually([&] { return host.files(".tmp").empty(); }));
  EXPECT_TRUE(host.has(file));
}

TEST(SnapshotStore, KeepsToItsBudgetOfSpaceAndGivesUpMissingFilesFirst) {
  SnapshotHost host;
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
  SnapshotHost host;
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
  SnapshotHost from;
  SnapshotHost to;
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
