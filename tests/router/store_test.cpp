#include <fstream>
#include <random>

#include <gtest/gtest.h>

#include "router/store/backlog.hpp"
#include "router/store/fleet_store.hpp"
#include "router/store/index.hpp"
#include "tests/router/conversation.hpp"
#include "tests/router/store_fixture.hpp"

namespace warmline::router {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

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
    database->compact(Database::main_family);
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
  const std::string text(100'000, 'x');  // in a blob file, while the block with its key is in memory
  const std::string text_key = std::string(Database::text_family) + ":text";
  database->put(text_key, text);
  database->put(text_key + "'s neighbour", "small");
  database->empty_log();
  reopen();
  ASSERT_TRUE(database->get(text_key + "'s neighbour"));
  database->put("buffered", "value");
  {
    const MemoryOnly on_an_event_loop;
    EXPECT_EQ(database->get("buffered"), "value");
    EXPECT_THROW(std::ignore = database->get("stored"), MemoryOnly::WouldBlock);
    EXPECT_THROW(std::ignore = database->get(text_key), MemoryOnly::WouldBlock);
  }
  EXPECT_EQ(database->get("stored"), "value");
  EXPECT_EQ(database->get(text_key), text);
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

TEST_F(Store, ADeletedValueLeavesTheDiskWithinADay) {
  const std::string text_key = std::string(Database::text_family) + ":text";
  database->put("view", "Q7Z9XK3VW1JY");
  database->put(text_key, "M2P8RT5NH4LD" + std::string(4000, '.'));
  database->empty_log();
  for (const auto family : {Database::main_family, Database::text_family}) database->compact_daily(family, 900h);
  database->erase("view");
  database->erase(text_key);
  ASSERT_TRUE(is_on_disk("Q7Z9XK3VW1JY") && is_on_disk("M2P8RT5NH4LD"));
  reopen();
  EXPECT_FALSE(database->compact_daily(Database::main_family, 923h));
  for (const auto family : {Database::main_family, Database::text_family}) database->compact_daily(family, 924h);
  EXPECT_FALSE(is_on_disk("Q7Z9XK3VW1JY") || is_on_disk("M2P8RT5NH4LD"));
}

// These are the same in formats 1 and 2. tests/e2e/test_released_store.py covers what is converted.
TEST_F(Store, FrontiersAndSnapshotsAreWrittenAsTheyWereReleased) {
  const auto words = [](std::initializer_list<std::uint64_t> values) {
    return std::string(static_cast<const char*>(static_cast<const void*>(values.begin())), values.size() * 8);
  };
  const std::uint64_t tokens_5_6 = 0x0000000600000005;
  const std::uint64_t real_two = 0x4000000000000000;
  const std::uint64_t real_one = 0x3ff0000000000000;
  const SharedTokens tokens = std::make_shared<const Tokens>(Tokens{5, 6});
  const Hasher hasher("secret");
  FleetStore fleet(*database, hasher);

  fleet.put_frontier(7, 1, {1, 2}, {{3, 4}, tokens, true, 11, 12, 13, 14, {15}, 2s, 16, "a", "[]"}, nullptr);
  EXPECT_EQ(database->get("f/0000000000000007/1"), words({1, 2, 2, 0x646b3f25416dee02, 0xfcd0b7830b0030bf, 12, 3, 4}) +
                                                       '\1' + words({11, 13, 14, 1, 15, real_two, 16, 1}) + "a" +
                                                       words({2}) + "[]" + words({SIZE_MAX}));  // the field added since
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
