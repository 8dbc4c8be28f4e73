#include <random>

#include <gmock/gmock.h>

#include "tests/workers/snapshot_host.hpp"
#include "workers/remote/s3_answers.hpp"
#include "workers/remote/tier.hpp"

namespace warmline::workers::remote {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

const Cancelled never = [] { return false; };

// A real folder, whose calls a test can count, fail or interleave with its own.
class Tapped final : public Objects {
 public:
  explicit Tapped(const fs::path& folder) : real_(objects_in_folder(folder)) {}

  void put(const std::string& name, std::string_view bytes, const Flag& abandoned) override {
    before("put", name);
    real_->put(name, bytes, abandoned);
    if (name.find("/p/") != std::string::npos) pack_bytes_put += bytes.size();
  }
  std::optional<std::string> get(const std::string& name, Range range, const Flag& abandoned) override {
    before("get", name);
    if (name.find("/p/") != std::string::npos) pack_bytes_got += range.size;
    return real_->get(name, range, abandoned);
  }
  Page list(const std::string& folder, const std::string& page, const Flag& abandoned) override {
    return real_->list(folder, page, abandoned);
  }
  void erase(const std::string& name, const Flag& abandoned) override {
    before("delete", name);
    real_->erase(name, abandoned);
  }

  std::function<void(std::string_view verb, const std::string& name)> before = [](auto, const auto&) {};
  std::atomic<std::uint64_t> pack_bytes_put = 0;
  std::atomic<std::uint64_t> pack_bytes_got = 0;

 private:
  std::shared_ptr<Objects> real_;
};

struct Shared {
  Shared() { fs::create_directory(folder); }

  [[nodiscard]] std::vector<fs::path> files(std::string_view kind = "/") const {
    std::vector<fs::path> found;
    for (const auto& entry : fs::recursive_directory_iterator(folder)) {
      const std::string name = fs::relative(entry, folder);
      if (entry.is_regular_file() && name.find(kind) != std::string::npos && !name.ends_with("swept"))
        found.push_back(entry);
    }
    std::ranges::sort(found, {}, [](const fs::path& file) { return fs::file_size(file); });
    return found;
  }

  const Scratch scratch;
  const fs::path folder = scratch / "remote";
};

// A conversation has one request for each hundred tokens.
Trail trail_of(const MadeUpSlotFile& file, const std::string& tenant = "a") {
  Trail trail{tenant, "m"};
  for (std::uint64_t request = file.tokens / 100; request > 0; --request)
    trail.requests.push_back({file.conversation + 1, request});
  return trail;
}

std::uint64_t bytes_in(const MadeUpSlotFile& file) { return file.bytes().size(); }

struct Machine : SnapshotHost {
  explicit Machine(const Shared& shared, const std::string& secret = "the cluster's secret")
      : objects(std::make_shared<Tapped>(shared.folder)) {
    config.cluster.secret = secret;
    start_again();
  }

  void start_again() {
    tier.reset();
    restart();
    manager->expect({}, {0, 1, 0}, {.rewind = router::Rewind::free});
    tier.emplace(config, objects, *database, store().chunks, metrics, pool);
  }

  Tier::Filed upload(const MadeUpSlotFile& file, const Tier::Filed& replaces = {}, const std::string& tenant = "a",
                     Seconds age = {}) {
    const ChunkStore::SharedListed listed = store().chunks.find(save(file, tenant).key);
    const Trail trail = trail_of(file, tenant);
    const Alias alias{"m", {1, tenant.size()}, trail.requests.back(), trail.requests.front()};
    return tier->put({trail, alias, unix_now() - age, listed->manifest.encode(), listed, replaces}, never);
  }

  // Whether it gets just this file. It must get no other.
  bool resumes(const MadeUpSlotFile& file, const std::string& tenant = "a") {
    const router::Snapshot snapshot = snapshot_of(file, tenant);
    try {
      const std::optional<Tier::Found> found = tier->find(trail_of(file, tenant), false, never);
      if (!found) return false;
      const ChunkStore::Listed listed{store().domain_of(snapshot), Manifest::decode(found->entry.copy).value()};
      if (listed.manifest.layout.bytes != snapshot.bytes) return false;
      tier->learn(found->entry, listed.manifest);
      manager->take_in(snapshot, [&](const Descriptor& out) { tier->fetch(found->entry, listed, out, never); });
    } catch (const Failure&) {
      return false;
    }
    manager->await_writes();
    EXPECT_TRUE(eventually([&] { return files(".tmp").empty(); }));
    EXPECT_TRUE(has(file, tenant));
    return true;
  }

  std::shared_ptr<Tapped> objects;
  std::optional<Tier> tier;
};

TEST(RemoteTier, AnEmptyHostGetsTheSameFileInEveryLayout) {
  const Shared shared;
  Machine lost(shared);
  Machine fresh(shared);
  const std::vector<MadeUpSlotFile> files{
      {.tokens = 1100, .conversation = 1},
      {.tokens = 333, .conversation = 2, .is_transposed = true},
      {.tokens = 200, .conversation = 3, .window = 64, .checkpoint = 150},
      {.tokens = 200, .conversation = 4, .recurrent_elements = 5000, .checkpoint = 200}};
  for (const MadeUpSlotFile& file : files) {
    lost.upload(file);
    EXPECT_TRUE(fresh.resumes(file)) << file.conversation;
  }
  EXPECT_FALSE(fresh.resumes(files[1], "b"));
  EXPECT_FALSE(Machine(shared, "another cluster's secret").resumes(files[1]));
}

TEST(RemoteTier, EachChunkTravelsOnceThroughRestartsAndMoves) {
  const Shared shared;
  Machine first(shared);
  Machine second(shared);
  const auto talk = [](std::uint32_t tokens) { return MadeUpSlotFile{.tokens = tokens, .shared = 320}; };
  const auto small_part = bytes_in(talk(100)) / 2;
  Tier::Filed filed = first.upload(talk(400));
  first.start_again();
  filed = first.upload(talk(500), filed);
  EXPECT_LT(first.objects->pack_bytes_put.exchange(0), bytes_in(talk(500)) + small_part);
  first.upload({.tokens = 400, .conversation = 1, .shared = 320});
  EXPECT_LT(first.objects->pack_bytes_put, bytes_in(talk(80)) + small_part);

  ASSERT_TRUE(second.resumes(talk(500)));
  second.upload(talk(700), filed);
  EXPECT_LT(second.objects->pack_bytes_put, bytes_in(talk(200)) + small_part);
  ASSERT_TRUE(first.resumes(talk(700)));
  EXPECT_LT(first.objects->pack_bytes_got, bytes_in(talk(200)) + small_part);
  EXPECT_EQ(shared.files("/c/").size(), 2);
  EXPECT_EQ(shared.files("/f/").size(), 2);
}

TEST(RemoteTier, FindsTheLatestStateOfAConversationThatHasGoneOnSince) {
  const Shared shared;
  Machine host(shared);
  host.upload({.tokens = 200});
  const Tier::Filed filed = host.upload({.tokens = 300});
  EXPECT_EQ(host.tier->find(trail_of({.tokens = 900}), false, never)->entry.name, filed.entry);
  const Trail edited{"a", "m", {{7, 7}, {1, 1}}};
  EXPECT_FALSE(host.tier->find(edited, false, never));
  EXPECT_TRUE(host.tier->find(edited, true, never));
  EXPECT_EQ(host.tier->find(Alias{"m", {1, 1}, {1, 1}, {1, 3}}, never)->entry.name, filed.entry);
  EXPECT_TRUE(host.tier->find(Alias{"m", {1, 1}, {1, 1}, {1, 9}}, never));
  EXPECT_FALSE(host.tier->find(Alias{"m", {2, 2}, {1, 1}, {1, 3}}, never));  // another front's
}

TEST(RemoteTier, AnyDamageIsAMissThatTheNextUploadMends) {
  std::mt19937 random(1);
  const MadeUpSlotFile file{.tokens = 100, .row_elements = 8};
  const Shared shared;
  Machine owner(shared);
  Machine reader(shared);
  for (int trial = 0; trial < 12; ++trial) {
    owner.tier->purge({}, never);
    owner.upload(file);
    std::vector<fs::path> objects = shared.files("/p/");
    objects.push_back(shared.files("/c/").at(0));
    const std::string name = fs::relative(objects[trial % objects.size()], shared.scratch / "");
    std::string bytes = shared.scratch.read(name);
    const std::size_t at = random() % bytes.size();
    trial % 4 == 3 ? bytes.resize(at) : static_cast<void>(bytes[at] ^= 1);
    shared.scratch.write(name, bytes);
    reader.manager->purge({});
    EXPECT_FALSE(reader.resumes(file)) << trial;
    EXPECT_FALSE(fs::exists(shared.scratch / name));
    owner.start_again();  // or it would take ten minutes to look at all packs again
    owner.upload(file);
    EXPECT_TRUE(reader.resumes(file)) << trial;
  }
}

TEST(RemoteTier, AHostThatDiesAtAnyStepLeavesTheOldStateOrTheNew) {
  bool has_died = true;
  for (int steps = 0; has_died; ++steps) {
    const Shared shared;
    Machine dying(shared);
    const MadeUpSlotFile before{.tokens = 100, .row_elements = 8};
    const MadeUpSlotFile after{.tokens = 200, .row_elements = 8};
    const Tier::Filed filed = dying.upload(before);
    std::atomic<int> left = steps;
    dying.objects->before = [&](auto, const auto&) {
      if (left-- <= 0) throw Failure(Failure::Kind::refused, "dead");
    };
    try {
      dying.upload(after, filed);
      has_died = false;
    } catch (const Failure&) {
      has_died = true;
    }
    Machine next(shared);
    next.tier->tend(never);
    EXPECT_TRUE(next.resumes(before) || next.resumes(after)) << steps;
    EXPECT_TRUE(next.tier->find(Alias{"m", {1, 1}, {1, 1}, {1, 2}}, never)) << steps;
  }
}

TEST(RemoteTier, ASweepSparesThePacksOfAnEntryThatIsReplacedUnderIt) {
  const Shared shared;
  Machine busy(shared);
  Machine sweeper(shared);
  const Tier::Filed filed = busy.upload({.tokens = 200});
  for (const fs::path& pack : shared.files("/p/")) fs::last_write_time(pack, fs::file_time_type::clock::now() - 2h);
  sweeper.objects->before = [&](std::string_view verb, const std::string& name) {
    if (verb == "get" && name.ends_with(filed.entry)) busy.upload({.tokens = 300}, filed);
  };
  sweeper.tier->tend(never);
  sweeper.objects->before = [](auto, const auto&) {};
  EXPECT_EQ(shared.files("/p/").size(), 3);  // the first state's passing chunks are gone
  EXPECT_TRUE(sweeper.resumes({.tokens = 300}));
}

TEST(RemoteTier, APurgeLeavesNothingOfATenantAndOtherHostsSendAllAgain) {
  const Shared shared;
  Machine host(shared);
  Machine other(shared);
  host.upload({.tokens = 200}, {}, "bb");
  const std::vector<fs::path> kept = shared.files();
  const Tier::Filed filed = host.upload({.tokens = 200});
  EXPECT_EQ(other.tier->purge({.model = "another"}, never), 0);
  EXPECT_EQ(other.tier->purge({.tenant = "a"}, never), 1);
  EXPECT_THAT(shared.files(), testing::UnorderedElementsAreArray(kept));
  host.upload({.tokens = 300}, filed);
  EXPECT_TRUE(other.resumes({.tokens = 300}));
}

TEST(RemoteTier, APurgeByAgeLeavesNoPackWithAnOldConversationsChunks) {
  const Shared shared;
  Machine host(shared);
  host.upload({.tokens = 200, .conversation = 1, .shared = 96}, {}, "a", 2h);
  const std::vector<fs::path> old = shared.files();
  host.upload({.tokens = 200, .conversation = 2, .shared = 96});
  host.upload({.tokens = 300, .conversation = 3});
  EXPECT_EQ(host.tier->purge({.used_before = unix_now() - 1h}, never), 1);
  for (const fs::path& file : old) EXPECT_FALSE(fs::exists(file)) << file;
  EXPECT_TRUE(Machine(shared).resumes({.tokens = 300, .conversation = 3}));
}

TEST(RemoteTier, KeepsToItsSizeAndGivesUpTheOldestFirst) {
  const Shared shared;
  Machine host(shared);
  const auto talk = [](std::uint32_t number) { return MadeUpSlotFile{.tokens = 100, .conversation = number}; };
  host.config.snapshots.remote_max_size = 3 * bytes_in(talk(0));
  for (std::uint32_t number = 0; number < 6; ++number) host.upload(talk(number));
  host.tier->tend(never);
  std::uint64_t bytes = 0;
  for (const fs::path& file : shared.files()) bytes += fs::file_size(file);
  EXPECT_LE(bytes, host.config.snapshots.remote_max_size);
  Machine next(shared);
  EXPECT_TRUE(next.resumes(talk(5)) && next.resumes(talk(4)));
  EXPECT_FALSE(next.resumes(talk(0)));
}

TEST(RemoteTier, ACallThatHangsIsLeftBehindAndABusyOneIsTriedAgain) {
  const Shared shared;
  Machine host(shared);
  std::atomic<int> calls = 0;
  std::atomic<bool> hangs = true;
  host.objects->before = [&](auto, const auto&) {
    if (++calls == 1) throw Failure(Failure::Kind::busy, "SlowDown");
    hangs.wait(true);
  };
  EXPECT_THROW(static_cast<void>(host.tier->find(trail_of({.tokens = 100}), false, [&] { return calls == 2; })),
               Failure);
  EXPECT_EQ(calls, 2);
  hangs = false;
  hangs.notify_all();
  host.tier.reset();
}

TEST(RemoteTier, SweepsOfRandomTiersKeepTheirPromises) {
  const Sealer sealer("secret");
  const Names names(sealer);
  const std::string space = names.space("a", "m");
  const Seconds now = 1000h;
  for (unsigned seed = 0; seed < 200; ++seed) {
    std::mt19937 random(seed);
    const auto age = [&] { return Seconds(random() % 4 == 0 ? random() % 3600 : random() % (100 * 3600)); };
    Survey survey;
    std::vector<Pack> packs;
    for (std::uint64_t i = 0; i < 12; ++i) {
      packs.push_back({{1, i}, 1 + (random() % 1000)});
      survey.objects.push_back({Names::pack(space, {1, i}), packs.back().bytes, now - age()});
    }
    for (std::uint64_t i = 0; i < 6; ++i) {
      const std::string name = names.entries({"a", "m", {{1, i}}}).at(0);
      survey.objects.push_back({name, 10, now});
      Summary& summary = survey.entries[name] = {now - age()};
      for (unsigned uses = random() % 4; uses > 0; --uses) summary.packs.push_back({packs[random() % packs.size()]});
    }
    const std::uint64_t budget = seed % 2 == 0 ? random() % 6000 : 1'000'000;
    const std::vector<std::string> doomed = plan_sweep(survey, now, 72h, budget);
    const auto stays = [&](const std::string& name) { return std::ranges::count(doomed, name) == 0; };
    std::set<std::string> needed;
    for (const auto& [name, summary] : survey.entries) {
      const bool is_fresh = now - summary.used <= 72h;
      ASSERT_TRUE(stays(name) ? is_fresh : !is_fresh || seed % 2 == 0) << seed;
      if (!stays(name)) continue;
      needed.insert(name);
      for (const Summary::Use& use : summary.packs) needed.insert(Names::pack(space, use.pack.id));
    }
    std::uint64_t bytes = 0;
    for (const Object& object : survey.objects) {
      ASSERT_TRUE(needed.contains(object.name) ? stays(object.name)
                                               : !stays(object.name) || now - object.modified <= upload_grace)
          << seed;
      bytes += stays(object.name) ? object.bytes : 0;
    }
    ASSERT_LE(bytes, budget) << seed;
  }
}

TEST(RemoteTier, WhatIsSealedOpensOnlyUnchangedInItsContextAndUnderItsSecret) {
  const Sealer sealer("secret");
  for (const std::string plain : {"", "a conversation's text"}) {
    std::string sealed;
    std::string again;
    sealer.seal("here", plain, sealed);
    sealer.seal("here", plain, again);
    EXPECT_NE(sealed, again);
    EXPECT_EQ(sealer.open("here", sealed), plain);
    EXPECT_FALSE(sealer.open("there", sealed) || Sealer("other").open("here", sealed));
    for (std::size_t at = 0; at < sealed.size(); ++at) {
      std::string changed = sealed;
      changed[at] ^= 1;
      EXPECT_FALSE(sealer.open("here", changed) || sealer.open("here", sealed.substr(0, at))) << at;
    }
  }
}

TEST(RemoteTier, ForgetsThePacksThatItUsedLongestAgo) {
  const Scratch scratch;
  router::Database database(scratch / "index");
  const std::array<ChunkHash, 3> hashes{hash_chunk("a"), hash_chunk("b"), hash_chunk("c")};
  KnownChunks known(database, 2);
  known.add("space", {{1, 0}}, {{hashes[0], 0}}, 1s);
  known.add("space", {{1, 1}}, {{hashes[1], 0}}, 2s);
  EXPECT_FALSE(known.find("another space", hashes, 3s)[0]);
  EXPECT_TRUE(known.find("space", std::span(hashes).first(1), 3s)[0]);
  known.add("space", {{1, 2}}, {{hashes[2], 7}}, 4s);
  const auto places = KnownChunks(database).find("space", hashes, 5s);
  EXPECT_TRUE(places[0] && !places[1] && places[2] && places[2]->offset == 7);
}

TEST(S3Answers, AListingIsReadWholeOrNotAtAll) {
  const std::string xml =
      R"(<?xml version="1.0"?><ListBucketResult xmlns="x"><Name>kv</Name><KeyCount>1</KeyCount>)"
      R"(<IsTruncated>true</IsTruncated><Contents><Key>a/b</Key><LastModified>2024-02-29T01:02:03.000Z</LastModified>)"
      R"(<ETag>&quot;e&quot;</ETag><Size>5000000000</Size></Contents>)"
      R"(<NextContinuationToken>1+a/&amp;lt;=</NextContinuationToken></ListBucketResult>)";
  const Page page = read_listing(xml).value();
  EXPECT_EQ(page.next, "1+a/&lt;=");
  ASSERT_EQ(page.objects.size(), 1);
  EXPECT_EQ(std::tie(page.objects[0].name, page.objects[0].bytes, page.objects[0].modified),
            std::tuple("a/b", 5'000'000'000, 1'709'168'523s));
  for (std::size_t size = 0; size < xml.size(); ++size) EXPECT_FALSE(read_listing(xml.substr(0, size)));
  EXPECT_EQ(error_code_in("<Error><Code>SlowDown</Code><AWSAccessKeyId>id</AWSAccessKeyId></Error>"), "SlowDown");
  EXPECT_EQ(error_code_in("<Code>a\nforged line</Code>"), "");
}

}  // namespace
}  // namespace warmline::workers::remote
