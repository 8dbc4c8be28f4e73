#include <set>

#include "router/store/response_index.hpp"
#include "tests/router/conversation.hpp"
#include "tests/router/store_fixture.hpp"

namespace warmline::router {
namespace {

using namespace std::chrono_literals;

std::string noise(std::size_t size, unsigned seed) {
  std::mt19937 random(seed);
  std::string bytes(size, ' ');
  for (char& c : bytes) c = static_cast<char>(random());
  return bytes;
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
  const auto purge = [&](const Selection& selection) {
    const auto selects = [&](const auto& e) {
      return selection.matches(get<0>(e.first), get<1>(e.first), e.second.used);
    };
    std::size_t listed = 0;
    index->visit(selection, [&](std::string_view, std::string_view, Seconds) { ++listed; });
    EXPECT_EQ(index->purge(selection), listed);
    EXPECT_GE(listed, std::erase_if(naive, selects));  // with those that have expired, but are still on the disk
  };
  for (std::uint32_t step = 0; step < 2000; ++step) {
    // Whole hours, since a use within minutes of the last is not written down.
    if (random() % 4 == 0) now += 1h;
    std::erase_if(naive, [&](const auto& e) { return now - e.second.used > ttl; });
    const std::string tenant = random() % 2 == 0 ? "a" : "ab";
    const std::string model = random() % 2 == 0 ? "org/m" : "org/m2";
    const Key key{'/', random() % 30};
    const std::tuple path(tenant, model, key);
    const auto choice = random() % 400;
    if (choice < 120) {
      const Entry& entry =
          naive[path] = {{.kv = {step, 1}, .slot = step, .cut = step % 2 == 0}, std::to_string(step), now};
      Index::Scope scope = at(now, tenant, model);
      scope.put(key, entry.record);
      scope.put_spelling(key, entry.spelling);
    }
    if (choice >= 120 && choice < 140) index->trim(now);
    if (choice == 140 || choice == 141) reopen();
    if (choice == 142) purge({.tenant = tenant});
    if (choice == 143) purge({.model = model});
    if (choice == 144) purge({.used_before = now - 20h});
    Index::Scope scope = at(now, tenant, model);
    const auto entry = naive.find(path);
    std::optional<Record> found = scope.find(key);
    ASSERT_EQ(found.has_value(), entry != naive.end()) << step;
    if (!found) continue;
    ASSERT_EQ(scope.spelling(key), entry->second.spelling) << step;
    found->used_s = 0;
    ASSERT_TRUE(*found == entry->second.record) << step;
    entry->second.used = now;
  }
  EXPECT_LT(database->families().size(), 12);
}

TEST_F(Store, ATurnIsOneWriteHoweverManyMessagesItBrings) {
  std::vector<std::string> messages;
  for (int i = 0; i < 201; ++i) messages.push_back(said(i % 2 == 0 ? "user" : "assistant", std::to_string(i)));
  {
    Index::Scope scope = at(1h);
    Gateway().send(scope, request(messages), Reply{.content = "Hello."});
  }
  database->flush();
  std::size_t keys = 0;
  for (const std::string& family : database->families()) {
    const auto count = [&](std::string_view key, std::string_view) { return key == "secret" || ++keys > 0; };
    database->scan(family == Database::main_family ? "" : family, count);
  }
  EXPECT_EQ(keys, 1);
}

TEST_F(Store, IndexKeepsItsFolderWithinItsBudgetByDroppingTheLeastRecentlyUsed) {
  constexpr std::uint64_t budget = 4'000'000;
  reopen(budget);
  const auto folder_bytes = [&] {
    std::uint64_t bytes = 0;
    for (const auto& [file, content] : files()) bytes += content.size();
    return bytes;
  };
  for (std::uint64_t i = 0; i < 200; ++i) {
    const Seconds now = 1h + (i * 1s);  // too quick for the usual interval between touches
    at(now).put_spelling({1, i}, noise(60'000, i));
    at(now).put({1, i}, {});
    ASSERT_TRUE(at(now).find({1, 0})) << i;
    database->flush();
    index->trim(now);
    ASSERT_LE(folder_bytes(), budget * 11 / 10) << i;
  }
  EXPECT_EQ(at(2h).spelling({1, 0}), noise(60'000, 0));
  for (std::uint64_t i = 1; i < 130; ++i) EXPECT_FALSE(at(2h).find({1, i})) << i;
  for (std::uint64_t i = 160; i < 200; ++i) EXPECT_EQ(at(2h).spelling({1, i}), noise(60'000, i)) << i;
}

TEST_F(Store, AnExpiredTextLeavesTheDiskWhileNoOtherFileIsRewritten) {
  const auto put = [&](Seconds now, std::uint64_t key, const std::string& text) {
    at(now).put_spelling({1, key}, text);
    at(now).put({1, key}, {});
    index->trim(now + 10h);
  };
  put(1h, 1, "Q7Z9XK3VW1JY");
  put(50h, 2, "M2P8RT5NH4LD");
  ASSERT_TRUE(is_on_disk("Q7Z9XK3VW1JY"));
  const auto before = files();
  index->trim(74h);
  EXPECT_FALSE(is_on_disk("Q7Z9XK3VW1JY"));
  EXPECT_TRUE(is_on_disk("M2P8RT5NH4LD"));
  for (const auto& [file, bytes] : files()) EXPECT_TRUE(file.extension() != ".sst" || before.contains(file)) << file;
}

TEST_F(Store, APurgeTakesATenantsTextsOffTheDiskInEveryFamily) {
  for (const Seconds now : {1h, 20h, 40h}) {
    for (const auto& [tenant, text] : {std::pair("a", "Q7Z9XK3VW1JY"), {"b", "M2P8RT5NH4LD"}}) {
      Index::Scope scope = at(now, tenant);
      scope.put_spelling({1, 1}, text);
      scope.put({1, 1}, {});
    }
    index->trim(now);
  }
  database->stop_compacting();  // as a stop does, so that the purge has to be repeated
  EXPECT_EQ(index->purge({.tenant = "a"}), 1);
  ASSERT_TRUE(is_on_disk("Q7Z9XK3VW1JY"));
  reopen();
  index->purge({.tenant = "a"});
  EXPECT_FALSE(is_on_disk("Q7Z9XK3VW1JY"));
  reopen();
  EXPECT_FALSE(at(41h, "a").find({1, 1}));
  EXPECT_EQ(at(41h, "b").spelling({1, 1}), "M2P8RT5NH4LD");
}

TEST_F(Store, RecordsAreFoundAfterTheyHaveLeftMemoryAndAfterACrash) {
  constexpr std::uint64_t count = 250'000;
  {
    Index::Scope scope = at(1h);
    for (std::uint64_t number = 0; number < count; ++number) scope.put({1, number}, {.worker = number});
  }
  database->flush();
  database->empty_log();
  std::filesystem::copy(dir, scratch / "crashed");
  Database crashed(scratch / "crashed");
  Index recovered(crashed, UINT64_MAX, ttl);
  for (Index* own : {&*index, &recovered}) {
    Index::Scope scope(*own, "a", "m", 1h);
    for (std::uint64_t number = 0; number < count; number += 997)
      ASSERT_EQ(scope.find({1, number}).value().worker, number);
    EXPECT_FALSE(scope.find({1, count}));
  }
}

TEST_F(Store, IndexJoinsTextDeltasAndGivesNothingForABrokenChain) {
  Index::Scope scope = at(1h);
  scope.put_text({1, 1}, {.added = "one two"});
  scope.put_text({1, 2}, {.base = {1, 1}, .keep = 4, .added = "three"});
  scope.put_text({1, 3}, {.base = {1, 1}, .keep = 99});
  scope.put_text({1, 4}, {.base = {1, 4}});
  scope.put_text({1, 5}, {.base = {1, 9}});
  EXPECT_EQ(scope.text({1, 2}), "one three");
  for (const std::uint64_t broken : {3, 4, 5}) EXPECT_EQ(scope.text({1, broken}), std::nullopt) << broken;
}

TEST_F(Store, ResponsesLastFromTheirLastUseAndLeaveRoomForOtherTenants) {
  ResponseIndex responses(*database, 1000, ttl);
  responses.put("a", {1, 1}, "m", std::string(300, 'x'), 1h);
  EXPECT_TRUE(responses.has_room("a", true));
  responses.put("a", {1, 2}, "m", std::string(300, 'y'), 1h);
  EXPECT_FALSE(responses.has_room("a", true));
  EXPECT_TRUE(responses.has_room("a", false) && responses.has_room("b", true));
  EXPECT_FALSE(responses.find("b", {1, 1}, 2h));
  EXPECT_EQ(responses.find("a", {1, 1}, 70h), std::string(300, 'x'));
  EXPECT_FALSE(responses.find("a", {1, 2}, 80h));

  ResponseIndex restarted(*database, 1000, ttl);
  EXPECT_EQ(restarted.expire(80h), 1);
  EXPECT_EQ(restarted.bytes(), 300);
  restarted.erase("a", {1, 1});
  EXPECT_EQ(restarted.bytes(), 0);
  EXPECT_FALSE(restarted.find("a", {1, 1}, 80h));
}

}  // namespace
}  // namespace warmline::router
