#include <fstream>
#include <random>
#include <sstream>

#include <gtest/gtest.h>

#include "router/store/backlog.hpp"
#include "router/store/fleet_store.hpp"
#include "router/store/index.hpp"
#include "tests/router/conversation.hpp"

namespace warmline::router {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

class Store : public testing::Test {
 protected:
  void SetUp() override { reopen(); }
  void TearDown() override {
    close();
    fs::remove_all(scratch);
  }

  void close() {
    index.reset();
    database.reset();
  }

  void reopen(std::uint64_t max_bytes = std::uint64_t{1} << 30U) {
    close();
    index.emplace(database.emplace(dir), max_bytes, ttl);
  }

  Index::Scope at(Seconds now, std::string_view tenant = "a", std::string_view model = "m") {
    return {*index, tenant, model, now};
  }

  [[nodiscard]] std::string open_error() const {
    try {
      const Database another(dir);
    } catch (const std::runtime_error& error) {
      return error.what();
    }
    return {};
  }

  [[nodiscard]] std::map<fs::path, std::string> files() const {
    std::map<fs::path, std::string> found;
    for (const auto& file : fs::directory_iterator(dir)) {
      std::ostringstream bytes;
      bytes << std::ifstream(file.path(), std::ios::binary).rdbuf();
      found[file.path()] = bytes.str();
    }
    return found;
  }

  const fs::path scratch = fs::temp_directory_path() / ("warmline-test-" + std::to_string(std::random_device()()));
  const fs::path dir = scratch / "index";
  const Seconds ttl = 72h;
  std::optional<Database> database;
  std::optional<Index> index;
};

TEST_F(Store, KeepsItsSecretAndItsWritesAcrossARestart) {
  const std::string secret = database->secret();
  database->put("kept", "1");
  database->put("erased", "2");
  database->flush();
  database->erase("erased");
  EXPECT_EQ(database->get("erased"), std::nullopt);
  reopen();
  EXPECT_EQ(secret.size(), 32);
  EXPECT_EQ(database->secret(), secret);
  EXPECT_EQ(database->get("kept"), "1");
  EXPECT_EQ(database->get("erased"), std::nullopt);
  EXPECT_EQ(fs::status(dir).permissions(), fs::perms::owner_all);
}

TEST(Backlog, ShowsTheLatestChangesAndHandsThemOverInSmallBatchesInOrder) {
  constexpr std::size_t batch_bytes = 500;
  Backlog backlog(batch_bytes);
  std::mt19937 random(1);
  std::map<std::string, std::string> written;
  std::vector<std::map<std::string, std::string>> states(1);
  auto state_written = states.size() - 1;
  const auto apply = [](auto& state, std::string_view key, Changes::Value value) {
    state.erase(std::string(key));
    if (value) state.emplace(key, *value);
  };
  for (int step = 1; step <= 2000; ++step) {
    const std::string key = std::to_string(random() % 20);
    const std::string text = std::to_string(step) + std::string(random() % 50, 'x');
    const Changes::Value value = random() % 4 == 0 ? std::nullopt : Changes::Value(text);
    backlog.set(key, value);
    apply(states.emplace_back(states.back()), key, value);
    ASSERT_EQ(*backlog.find(key), value);
    if (step % 200 != 0) continue;
    for (std::size_t left = backlog.seal(); left > 0; --left) {
      for (const auto& [known, latest] : states.back()) {
        const Changes::Value* found = backlog.find(known);
        ASSERT_EQ(found != nullptr ? *found : written.at(known), latest);
      }
      Changes batch = backlog.take_oldest();
      EXPECT_LT(batch.size_bytes(), batch_bytes + 60);
      for (const auto& [changed, to] : batch.sorted()) apply(written, changed, to);
      while (state_written < states.size() && states[state_written] != written) ++state_written;
      ASSERT_LT(state_written, states.size()) << "a state that never was";
      batch.clear();
      backlog.reuse(std::move(batch));
    }
    EXPECT_EQ(written, states.back());
    EXPECT_TRUE(backlog.empty());
    EXPECT_EQ(backlog.size_bytes(), 0);
  }
}

TEST_F(Store, WritesAFloodOfSeveralBatchesWhole) {
  const auto value = [](int number) { return std::to_string(number) + std::string(50'000, 'x'); };
  for (int number = 0; number < 300; ++number) database->put(std::to_string(number % 200), value(number));
  database->flush();
  fs::copy(dir, scratch / "as-a-crash-leaves-it");
  const Database copy(scratch / "as-a-crash-leaves-it");
  for (int number = 100; number < 300; ++number) EXPECT_EQ(copy.get(std::to_string(number % 200)), value(number));
}

TEST_F(Store, RefusesASecondUser) { EXPECT_NE(open_error().find("another warmline"), std::string::npos); }

TEST_F(Store, RefusesANewerFormatAndLeavesItUntouched) {
  close();
  std::ofstream(dir / "WARMLINE_FORMAT") << Database::format_version + 1;
  const auto before = files();
  EXPECT_NE(open_error().find("upgrade"), std::string::npos);
  EXPECT_TRUE(files() == before);
}

TEST_F(Store, SetsACorruptStoreAsideAndStartsEmpty) {
  for (const char* victim : {"CURRENT", "MANIFEST", ".sst"}) {
    database->put("key", "value");
    database->compact();
    close();
    for (const auto& [file, bytes] : files()) {
      if (file.filename().string().find(victim) != std::string::npos) std::fstream(file) << "overwritten bytes";
    }
    reopen();
    EXPECT_EQ(database->get("key"), std::nullopt) << victim;
    EXPECT_EQ(database->errors(), 0) << victim;
    EXPECT_TRUE(fs::exists(scratch / "index.corrupt" / "CURRENT")) << victim;
  }
}

TEST_F(Store, IndexAgreesWithANaiveMap) {
  struct Entry {
    Record record;
    std::string spelling;
    Seconds used;
  };
  std::map<std::tuple<std::string, std::string, Key>, Entry> naive;
  std::mt19937 random(1);
  Seconds now = 1000h;
  for (std::uint32_t step = 0; step < 4000; ++step) {
    // Whole hours, since a use within minutes of the last is not written down.
    if (random() % 4 == 0) now += 1h;
    const std::string tenant = random() % 2 == 0 ? "a" : "ab";
    const std::string model = random() % 2 == 0 ? "org/m" : "org/m2";
    const Key key{'/', random() % 30};
    const std::tuple path(tenant, model, key);
    Index::Scope scope = at(now, tenant, model);
    const auto choice = random() % 400;
    if (choice < 120) {
      const Entry& entry =
          naive[path] = {{.kv = {step, 1}, .slot = step, .cut = step % 2 == 0}, std::to_string(step), now};
      scope.put(key, entry.record);
      scope.put_spelling(key, entry.spelling);
    } else if (choice < 130) {
      scope.erase(key);
      naive.erase(path);
    } else if (choice == 130) {
      reopen();
    } else if (choice == 131) {
      const auto matches = [&](const auto& e) { return get<0>(e.first) == tenant; };
      ASSERT_EQ(index->purge({.tenant = tenant}), std::erase_if(naive, matches)) << step;
    } else if (choice == 132) {
      const auto matches = [&](const auto& e) { return get<1>(e.first) == model; };
      ASSERT_EQ(index->purge({.model = model}), std::erase_if(naive, matches)) << step;
    } else if (choice == 133) {
      const auto expired = [&](const auto& e) { return now - e.second.used > ttl; };
      ASSERT_EQ(index->expire(now), std::erase_if(naive, expired)) << step;
    }
    const auto entry = naive.find(path);
    std::optional<Record> found = scope.find(key);
    ASSERT_EQ(found.has_value(), entry != naive.end() && now - entry->second.used <= ttl) << step;
    ASSERT_EQ(scope.spelling(key).value_or(""), entry == naive.end() ? "" : entry->second.spelling) << step;
    if (!found) continue;
    found->used_s = 0;
    ASSERT_TRUE(*found == entry->second.record) << step;
    entry->second.used = now;
  }
}

TEST_F(Store, IndexFitsItsBudgetByDroppingTheLeastRecentlyUsed) {
  constexpr std::uint64_t budget = 4'000'000;
  reopen(budget);
  std::mt19937 random(1);
  std::string noise(60'000, ' ');
  for (char& c : noise) c = static_cast<char>(random());
  for (std::uint64_t i = 0; i < 100; ++i) {
    at(i * 10min).put({1, i}, {});
    at(i * 10min).put_spelling({1, i}, noise);
  }
  ASSERT_TRUE(at(20h).find({1, 0}));
  database->flush();
  const std::size_t deleted = index->fit_budget();
  EXPECT_LE(database->size_bytes(), budget);
  EXPECT_LT(deleted, 60);
  for (std::uint64_t i = 0; i < 100; ++i) EXPECT_EQ(at(20h).find({1, i}).has_value(), i == 0 || i > deleted) << i;
  EXPECT_EQ(index->fit_budget(), 0);
}

TEST_F(Store, IndexJoinsTextDeltasAndGivesNothingForABrokenChain) {
  Index::Scope scope = at(1h);
  scope.put_text({1, 1}, {.added = "one two"});
  scope.put_text({1, 2}, {.base = {1, 1}, .keep = 4, .added = "three"});
  scope.put_text({1, 3}, {.base = {1, 1}, .keep = 99});
  scope.put_text({1, 4}, {.base = {1, 4}});
  EXPECT_EQ(scope.text({1, 2}), "one three");
  EXPECT_EQ(scope.text({1, 3}), std::nullopt);
  EXPECT_EQ(scope.text({1, 4}), std::nullopt);
  scope.erase({1, 1});
  EXPECT_EQ(scope.text({1, 2}), std::nullopt);
}

TEST_F(Store, AConversationIsServedAsBeforeAfterARestart) {
  const Reply reply{.content = "Hello.\\n", .reasoning = "Greet."};
  const auto send = [&](const std::vector<std::string>& messages) {
    Index::Scope scope = at(1h);
    return Gateway{.hasher = Hasher(database->secret())}.send(scope, request(messages), reply).messages;
  };
  send({said("user", "Hi.")});
  reopen();
  EXPECT_EQ(send({said("user", "Hi."), said("assistant", "Hello."), said("user", "More.")}),
            joined({said("user", "Hi."), reply.message(), said("user", "More.")}));
}

TEST_F(Store, AFrontierReturnsOnlyWholeAndToTheProcessThatHeldIt) {
  const Hasher hasher("secret");
  FleetStore fleet(*database, hasher);
  const Key process{1, 1};
  std::mt19937 random(1);
  Frontier frontier{.scope = {2, 2}, .checkpoints = {5}, .tenant = "a"};
  Tokens tokens;
  for (int step = 0; step < 40; ++step) {
    tokens.resize(random() % (tokens.size() + 1));
    tokens.resize(tokens.size() + 1 + (random() % 3000), step);
    const SharedTokens previous = std::exchange(frontier.tokens, std::make_shared<const Tokens>(tokens));
    frontier.length = step % 2 == 0 ? std::optional(tokens.size()) : std::nullopt;
    fleet.put_frontier(7, 1, process, frontier, previous);
    const Frontier loaded = fleet.frontier(7, 1, process);
    ASSERT_TRUE(loaded.tokens && *loaded.tokens == tokens) << step;
    ASSERT_EQ(std::tie(loaded.scope, loaded.length, loaded.checkpoints, loaded.tenant),
              std::tie(frontier.scope, frontier.length, frontier.checkpoints, frontier.tenant));
  }
  EXPECT_FALSE(fleet.frontier(7, 1, {1, 2}).scope);
  EXPECT_FALSE(fleet.frontier(7, 0, process).scope);
  database->erase("f/0000000000000007/1/0");
  EXPECT_FALSE(fleet.frontier(7, 1, process).scope);
}

TEST_F(Store, AFrontierLeavesNoTokensOfAnEarlierProcess) {
  const Hasher hasher("secret");
  FleetStore fleet(*database, hasher);
  const auto entries_after = [&](Key process, const SharedTokens& tokens) {
    fleet.erase_frontier(7, 1);
    fleet.put_frontier(7, 1, process, {.tokens = tokens}, nullptr);
    std::size_t entries = 0;
    database->scan("f/", [&](std::string_view, std::string_view) { return ++entries > 0; });
    return entries;
  };
  EXPECT_EQ(entries_after({1, 1}, std::make_shared<const Tokens>(5000, 9)), 6);
  EXPECT_EQ(entries_after({1, 2}, std::make_shared<const Tokens>(10, 9)), 2);
  EXPECT_EQ(entries_after({1, 3}, nullptr), 1);
}

TEST_F(Store, AReadThatMustNotWaitForTheDiskSaysSo) {
  database->put("stored", "value");
  // Opening reads the secret, which must lie in another block.
  for (int i = 0; i < 100; ++i) database->put("store " + std::to_string(i), std::string(1000, 'x'));
  const std::string text(100'000, 'x');  // in a blob file, while its key lies beside the secret
  database->put("secret's neighbour", text);
  reopen();
  database->compact();
  reopen();
  database->put("buffered", "value");
  {
    const MemoryOnly on_an_event_loop;
    EXPECT_EQ(database->get("buffered"), "value");
    EXPECT_THROW(std::ignore = database->get("stored"), MemoryOnly::WouldBlock);
    EXPECT_THROW(std::ignore = database->get("secret's neighbour"), MemoryOnly::WouldBlock);
  }
  EXPECT_EQ(database->get("stored"), "value");
  EXPECT_EQ(database->get("secret's neighbour"), text);
}

TEST_F(Store, ASyncedWriteIsInTheFilesThatACrashWouldLeave) {
  database->put("response", "acknowledged");
  ASSERT_TRUE(database->sync_within(1min));
  fs::copy(dir, scratch / "after_crash", fs::copy_options::recursive);
  EXPECT_EQ(Database(scratch / "after_crash").get("response"), "acknowledged");
}

TEST_F(Store, AWriterThatPausesWhenItIsBehindLosesNothingHoweverMuchItWrites) {
  const std::string value(std::size_t{4} << 20U, 'x');
  constexpr int count = 100;  // more than the buffer holds
  for (int i = 0; i < count; ++i) {
    if (database->is_behind()) database->wait_while_behind(1min);
    database->put(std::to_string(i), value);
  }
  for (int i = 0; i < count; ++i) ASSERT_TRUE(database->get(std::to_string(i)) == value) << i;
  EXPECT_EQ(database->errors(), 0U);
}

TEST_F(Store, AFreshRecordIsFoundEvenAfterItHasLeftMemory) {
  const Hasher hasher("secret");
  Index::Scope scope = at(1h);
  const auto key = [&](int number) { return hasher(std::to_string(number)); };
  constexpr int count = 450'000;
  for (int number = 0; number < count; ++number) scope.put(key(number), {.worker = 7});
  for (int number = 0; number < count; number += 997) ASSERT_EQ(scope.find_fresh(key(number)).value().worker, 7U);
  EXPECT_FALSE(scope.find_fresh(key(count)));
}

TEST_F(Store, SnapshotsSurviveARestartUntilTheyAreErased) {
  const Hasher hasher("secret");
  Snapshot snapshot{
      .key = {1, 1}, .tenant = "a", .tokens = std::make_shared<const Tokens>(3, 9), .position = 3, .hits = 2};
  FleetStore(*database, hasher).put_snapshot(snapshot);
  snapshot.key = {1, 2};
  FleetStore(*database, hasher).put_snapshot(snapshot);
  FleetStore(*database, hasher).erase_snapshot({1, 1});
  reopen();
  const std::vector<Snapshot> found = FleetStore(*database, hasher).snapshots();
  ASSERT_EQ(found.size(), 1);
  EXPECT_EQ(std::tie(found[0].key, found[0].tenant, *found[0].tokens, found[0].position, found[0].hits),
            std::tie(snapshot.key, snapshot.tenant, *snapshot.tokens, snapshot.position, snapshot.hits));
}

// Format 1 is released. tests/e2e/test_released_store.py covers the records that need no engine with slots.
TEST_F(Store, ALongExpiredTextLeavesTheDiskWithinADay) {
  const auto is_on_disk = [&](std::string_view text) {
    return std::ranges::any_of(files(), [&](const auto& file) { return file.second.find(text) != std::string::npos; });
  };
  for (const auto& [secret, used] : {std::pair("Q7Z9XK3VW1JY", Seconds(1h)), {"M2P8RT5NH4LD", Seconds(1000h)}}) {
    at(used).put({1, static_cast<std::uint64_t>(used.count())}, {});
    at(used).put_spelling({1, static_cast<std::uint64_t>(used.count())}, secret + std::string(4000, '.'));
  }
  database->compact();
  ASSERT_TRUE(is_on_disk("Q7Z9XK3VW1JY"));
  EXPECT_EQ(index->expire(900h), 1U);
  reopen();
  index->expire(924h);
  reopen();
  EXPECT_FALSE(is_on_disk("Q7Z9XK3VW1JY"));
  EXPECT_TRUE(is_on_disk("M2P8RT5NH4LD"));
}

TEST_F(Store, TextsFrontiersAndSnapshotsAreWrittenInFormatOne) {
  const auto words = [](std::initializer_list<std::uint64_t> values) {
    return std::string(static_cast<const char*>(static_cast<const void*>(values.begin())), values.size() * 8);
  };
  const std::uint64_t tokens_5_6 = 0x0000000600000005;
  const std::uint64_t real_two = 0x4000000000000000;
  const std::uint64_t real_one = 0x3ff0000000000000;
  const SharedTokens tokens = std::make_shared<const Tokens>(Tokens{5, 6});
  const Hasher hasher("secret");
  FleetStore fleet(*database, hasher);

  at(1h).put_text({1, 2}, {.base = {3, 4}, .keep = 5, .added = "text"});
  EXPECT_EQ(database->get("t/a/m" + words({1, 2})), words({3, 4, 5, 4}) + "text");

  fleet.put_frontier(7, 1, {1, 2}, {{3, 4}, tokens, true, 11, 12, 13, 14, {15}, 2s, 16, "a", "[]"}, nullptr);
  EXPECT_EQ(database->get("f/0000000000000007/1"), words({1, 2, 2, 0x646b3f25416dee02, 0xfcd0b7830b0030bf, 12, 3, 4}) +
                                                       '\1' + words({11, 13, 14, 1, 15, real_two, 16, 1}) + "a" +
                                                       words({2}) + "[]");
  EXPECT_EQ(database->get("f/0000000000000007/1/0"), words({2, tokens_5_6}));

  fleet.put_snapshot({{1, 2}, {3, 4}, {5, 6}, "a", "m", tokens, 7, MarkKind::branch, 8, 9, 2s, 1, {3}});
  EXPECT_EQ(database->get("k/00000000000000010000000000000002"),
            words({1, 2, 3, 4, 5, 6, 1}) + "a" + words({1}) + "m" + words({7}) + '\3' +
                words({8, 9, real_two, real_one, 2, tokens_5_6, 1, 3}) +
                words({0, 0}));  // the fields added since, which an earlier release passes over

  fleet.put_probe(7, "results");
  EXPECT_EQ(database->get("p/0000000000000007"), "results");
}

}  // namespace
}  // namespace warmline::router
