#include <map>
#include <random>
#include <set>

#include <gtest/gtest.h>

#include "router/slots/marks.hpp"
#include "tests/router/token_runs.hpp"

namespace warmline::router {
namespace {

using namespace std::chrono_literals;
constexpr Key scope{1, 1};
constexpr Key identity{2, 2};

// One byte per token.
Snapshot snapshot(std::uint64_t id, const SharedTokens& tokens, Seconds used = {}, MarkKind kind = MarkKind::frontier) {
  return {.key = {0, id},
          .scope = scope,
          .identity = identity,
          .tokens = tokens,
          .position = tokens->size(),
          .kind = kind,
          .bytes = tokens->size(),
          .used = used};
}

std::vector<std::uint64_t> ids(const std::vector<Key>& keys) {
  std::vector<std::uint64_t> out;
  for (const Key key : keys) out.push_back(key.low);
  return out;
}

TEST(PrefixTree, AgreesWithANaiveModelUnderRandomOperations) {
  for (unsigned seed = 0; seed < 20; ++seed) {
    std::mt19937 random(seed);
    const auto invent = [&] {
      Tokens tokens(1 + (random() % 8));
      for (Token& token : tokens) token = static_cast<Token>(random() % (2 + (seed % 2)));
      return tokens;
    };
    PrefixTree tree;
    std::map<StateId, std::pair<Key, Tokens>> naive;
    for (int step = 0; step < 300; ++step) {
      const StateId state = random() % 24;
      const Key where{1, random() % 2};
      if (random() % 3 == 0) {
        tree.erase(state);
        naive.erase(state);
      } else {
        naive[state] = {where, invent()};
        tree.insert(state, where, std::make_shared<const Tokens>(naive[state].second));
      }
      const Tokens prompt = naive.contains(state) && step % 2 == 0 ? naive[state].second : invent();
      std::vector<Match> expected;
      std::set<Token> directions;
      for (const auto& [id, held] : naive) {
        const std::size_t shared = held.first == where ? common_prefix(held.second, prompt) : 0;
        if (shared > 0) expected.push_back({id, shared});
        if (shared == prompt.size() && shared < held.second.size()) directions.insert(held.second[shared]);
      }
      std::vector<Match> found = tree.matches(where, prompt);
      ASSERT_TRUE(std::ranges::is_sorted(found, std::greater(), &Match::shared)) << seed;
      std::ranges::sort(found);
      ASSERT_TRUE(found == expected) << seed;
      ASSERT_LE(tree.node_count(), 2 * naive.size()) << seed;
      if (naive.contains(state) && step % 2 == 0) {
        ASSERT_EQ(tree.branches(state), directions.size()) << seed;
      }
    }
  }
}

TEST(ResumeRules, RefuseAZeroPageAndAGridThatIsNoMultipleOfIt) {
  EXPECT_THROW(ResumeRules(0, 0, {}), std::invalid_argument);
  EXPECT_THROW(ResumeRules(16, 0, 0), std::invalid_argument);
  EXPECT_THROW(ResumeRules(16, 0, 40), std::invalid_argument);
  EXPECT_FALSE(ResumeRules(1, 0, {}).restrictive());
}

TEST(ResumeRules, ResumeAtTheDeepestPositionThatEveryRuleAllows) {
  for (const auto& [page, lookahead, grid] :
       {std::array<std::size_t, 3>{1, 0, 1}, {4, 0, 4}, {4, 1, 4}, {1, 3, 1}, {2, 5, 8}}) {
    const ResumeRules rules(page, lookahead, grid);
    for (std::size_t prompt = 0; prompt < 30; ++prompt) {
      for (std::size_t shared = 0; shared <= prompt; ++shared) {
        std::size_t deepest = 0;
        for (std::size_t at = 0; at + lookahead <= shared && at < prompt; at += grid) deepest = at;
        ASSERT_EQ(rules.resume(shared, prompt), deepest)
            << shared << " of " << prompt << " under " << grid << "+" << lookahead;
      }
    }
  }
}

TEST(Catalog, EvictsWhatWasMovedPastThenTheNeverResumedThenByDecayedHitsPerByte) {
  Catalog catalog(72h);
  const auto add = [&](Snapshot added, double hits, std::uint64_t bytes = 100) {
    added.hits = hits;
    added.bytes = bytes;
    ASSERT_TRUE(catalog.add(added, {}));
  };
  add(snapshot(1, runs_of({{1, 100}, {2, 100}}), 10h), 9);         // moved past by 3
  add(snapshot(2, runs_of({{5, 100}}), 9h, MarkKind::branch), 0);  // extended by 4, but spared
  add(snapshot(3, runs_of({{1, 100}, {2, 200}}), 10h), 0);         // never resumed
  add(snapshot(4, runs_of({{5, 200}}), 1h), 8);                    // hits long ago
  add(snapshot(5, runs_of({{6, 100}}), 10h), 1, 1000);             // large for what it saves
  add(snapshot(6, runs_of({{7, 100}}), 10h), 1);
  add(snapshot(7, runs_of({{1, 100}}), 10h, MarkKind::shared_block), 5);  // extended by 1, but spared
  EXPECT_EQ(ids(catalog.trim(10h)), std::vector<std::uint64_t>{});
  EXPECT_EQ(ids(catalog.least_useful_first(10h)), (std::vector<std::uint64_t>{1, 2, 3, 4, 5, 6, 7}));
}

// The positions that are left once a conversation with a shared block has been saved at every hundredth token.
std::vector<std::size_t> left_after_saves(std::size_t saves, Rewind rewind) {
  Catalog catalog(72h);
  catalog.add(snapshot(1000, runs_of({{1, 50}}), {}, MarkKind::shared_block), {});
  for (std::size_t save = 1; save <= saves; ++save) {
    catalog.add(snapshot(save, runs_of({{1, 100 * save}})), {});
    catalog.thin_out_before({0, save}, rewind);
  }
  std::vector<std::size_t> positions;
  for (const Snapshot& left : catalog.list()) positions.push_back(left.position);
  std::ranges::sort(positions);
  return positions;
}

TEST(Catalog, KeepsOneStateOfAConversationThatRewindsAndAFewOfAnyOther) {
  EXPECT_EQ(left_after_saves(300, Rewind::free), (std::vector<std::size_t>{50, 30'000}));
  const std::vector<std::size_t> left = left_after_saves(300, Rewind::checkpoints);
  EXPECT_LT(left.size(), 20);
  for (std::size_t edit = 100; edit < 30'000; edit += 100)
    EXPECT_LE(30'000 - *(std::ranges::upper_bound(left, edit) - 1), 2 * (30'000 - edit)) << edit;
}

TEST(Catalog, KeepsAStateFromWhichConversationsFork) {
  Catalog catalog(72h);
  catalog.add(snapshot(1, runs_of({{1, 100}})), {});
  catalog.add(snapshot(2, runs_of({{1, 100}, {2, 100}})), {});
  catalog.add(snapshot(3, runs_of({{1, 100}, {3, 100}})), {});
  catalog.thin_out_before({0, 3}, Rewind::free);
  EXPECT_EQ(catalog.list().size(), 3);
}

TEST(Catalog, NeverGivesUpAStateInUse) {
  Catalog catalog(1h);
  catalog.add(snapshot(1, runs_of({{1, 100}})), {});
  catalog.pin({0, 1});
  EXPECT_TRUE(catalog.trim(2h).empty());
  EXPECT_TRUE(catalog.least_useful_first(2h).empty());
  catalog.discard({0, 1});
  EXPECT_EQ(catalog.find({0, 1}), nullptr);
  EXPECT_TRUE(catalog.trim(0h).empty());
  catalog.unpin({0, 1});
  EXPECT_EQ(ids(catalog.trim(0h)), std::vector<std::uint64_t>{1});
}

TEST(Catalog, OffersOnlyWhatIsFreshCompatibleAndResumable) {
  Catalog catalog(1h);
  catalog.add(snapshot(1, runs_of({{1, 100}})), {});
  catalog.add(snapshot(2, runs_of({{1, 500}})), {});
  const Tokens prompt = *runs_of({{1, 400}, {2, 50}});
  EXPECT_EQ(catalog.lookup(scope, identity, prompt, {}, Rewind::free, 0h).resume, 400);
  EXPECT_EQ(catalog.lookup(scope, identity, prompt, {}, Rewind::checkpoints, 0h).resume, 100);
  EXPECT_EQ(catalog.lookup(scope, identity, Tokens(100, 1), {}, Rewind::checkpoints, 0h).best, nullptr);
  EXPECT_EQ(catalog.lookup(scope, {9, 9}, prompt, {}, Rewind::free, 0h).best, nullptr);
  EXPECT_EQ(catalog.lookup({9, 9}, identity, prompt, {}, Rewind::free, 0h).best, nullptr);
  EXPECT_EQ(catalog.lookup(scope, identity, prompt, {1, 0, 64}, Rewind::free, 0h).best, nullptr);
  EXPECT_EQ(catalog.lookup(scope, identity, prompt, {}, Rewind::free, 0h, 499).resume, 100);
  EXPECT_FALSE(catalog.add(snapshot(3, runs_of({{1, 100}})), {1, 0, 64}));

  catalog.resumed({0, 1}, 1h);
  EXPECT_EQ(catalog.lookup(scope, identity, prompt, {}, Rewind::free, 2h).resume, 100);
  EXPECT_EQ(ids(catalog.trim(2h)), std::vector<std::uint64_t>{2});
}

TEST(Marks, KeepTheirDistanceAndSkipWhatIsTooShortOrAlreadyPast) {
  const SavePolicy policy{.min_tokens = 100, .mark_gap = 200, .growth = 0};
  const auto positions = [&](const Landmarks& at, Rewind rewind = Rewind::checkpoints) {
    std::vector<std::size_t> out;
    for (const Mark mark : plan_marks(at, policy, {}, rewind)) out.push_back(mark.position);
    return out;
  };
  using Positions = std::vector<std::size_t>;
  EXPECT_EQ(positions({.block_end = 300, .history_end = 900, .seen = 600}), (Positions{300, 600, 900}));
  EXPECT_EQ(positions({.block_end = 300, .history_end = 900, .seen = 600}, Rewind::free), (Positions{300, 600}));
  EXPECT_EQ(positions({.block_end = 300, .history_end = 499, .seen = 400}), Positions{300});
  EXPECT_EQ(positions({.block_end = 99, .history_end = 900, .seen = 99}), Positions{900});
  EXPECT_EQ(positions({.block_end = 8000, .history_end = 9000}), Positions{9000});
  EXPECT_EQ(positions({.block_end = 8200, .history_end = 9000}), (Positions{8200, 9000}));
  EXPECT_EQ(positions({.block_end = 8200, .history_end = 9000}, Rewind::free), Positions{});
  EXPECT_EQ(positions({.block_end = 300, .history_end = 900, .resume = 600, .seen = 600, .saved = {800}}), Positions{});
}

// Seven prompts on an engine that resumes only where a state was saved. One line for each.
std::string golden_run(const ResumeRules& rules) {
  constexpr std::size_t block_end = 1000;
  constexpr std::size_t generation_prompt = 4;
  const std::vector<std::pair<std::string, SharedTokens>> passes{
      {"first", runs_of({{1, block_end}, {2, 504}})},
      {"second", runs_of({{1, block_end}, {3, 604}})},
      {"grown", runs_of({{1, block_end}, {2, 504}, {4, 1000}})},
      {"edited", runs_of({{1, block_end}, {2, 504}, {4, 500}, {5, 600}})},
      {"evicting", runs_of({{1, block_end}, {6, 3004}})},
      {"too long", runs_of({{1, block_end}, {7, 12'004}})},
      {"grown again", runs_of({{1, block_end}, {2, 504}, {4, 500}, {8, 100}})}};
  const SavePolicy policy{.min_tokens = 256, .mark_gap = 256, .growth = 0};
  Catalog catalog(72h);
  constexpr std::uint64_t budget = 12'000;
  const auto bytes = [&] {
    std::uint64_t all = 0;
    for (const Snapshot& saved : catalog.list()) all += saved.bytes;
    return all;
  };
  std::string log;
  std::uint64_t saves = 0;
  std::size_t resumed = 0;
  Seconds now{};
  for (const auto& [name, prompt] : passes) {
    const Restorable disk = catalog.lookup(scope, identity, *prompt, rules, Rewind::checkpoints, now += 1s);
    if (disk.best != nullptr) catalog.resumed(disk.best->key, now);
    resumed += disk.resume;
    log += name + ": from " + std::to_string(disk.resume);
    const Landmarks at{block_end, prompt->size() - generation_prompt, disk.resume, disk.shared, disk.marks};
    for (const Mark mark : plan_marks(at, policy, rules, Rewind::checkpoints)) {
      const TokenSpan known = TokenSpan(*prompt).first(mark.position + rules.lookahead());
      Snapshot saved = snapshot(++saves, std::make_shared<const Tokens>(known.begin(), known.end()), now, mark.kind);
      saved.bytes = saved.position = mark.position;
      log +=
          ", " + std::string(mark_names.at(static_cast<std::size_t>(mark.kind))) + " " + std::to_string(mark.position);
      const std::uint64_t before = bytes();
      for (const Key key : catalog.least_useful_first(now)) {
        if (saved.bytes <= budget && bytes() + saved.bytes > budget) catalog.discard(key);
      }
      if (!catalog.trim(now).empty()) log += " frees " + std::to_string(before - bytes());
      if (saved.bytes > budget || !catalog.add(saved, rules)) log += " refused";
    }
    log += "; " + std::to_string(catalog.size()) + " in " + std::to_string(bytes()) + "\n";
  }
  return log + "resumed " + std::to_string(resumed);
}

TEST(GoldenRun, IsTheSameWithoutRulesAndWithNeutralOnes) {
  EXPECT_EQ(golden_run({}), R"(first: from 0, history 1500; 1 in 1500
second: from 0, shared_block 1000, history 1600; 3 in 4100
grown: from 1500, history 2500; 4 in 6600
edited: from 1500, branch 2004, history 2600; 6 in 11204
evicting: from 1000, history 4000 frees 5600; 4 in 9604
too long: from 1000, history 13000 refused; 4 in 9604
grown again: from 2004; 4 in 9604
resumed 7004)");
  EXPECT_EQ(golden_run({1, 0, {}}), golden_run({}));
}

TEST(GoldenRun, SavesWholePagesWhoseLookaheadIsKnown) {
  EXPECT_EQ(golden_run({16, 12, {}}), R"(first: from 0, history 1488; 1 in 1488
second: from 0, shared_block 976, history 1584; 3 in 4048
grown: from 1488, history 2480; 4 in 6528
edited: from 1488, branch 1984, history 2576; 6 in 11088
evicting: from 976, history 3984 frees 3072; 5 in 12000
too long: from 976, history 12976 refused; 5 in 12000
grown again: from 1984; 5 in 12000
resumed 6912)");
}

TEST(GoldenRun, SavesAndResumesOnlyOnTheGrid) {
  EXPECT_EQ(golden_run({16, 0, 512}), R"(first: from 0, history 1024; 1 in 1024
second: from 0, shared_block 512, history 1536; 3 in 3072
grown: from 1024, history 2048; 4 in 5120
edited: from 1024, branch 1536, history 2560; 6 in 9216
evicting: from 512, history 3584 frees 1024; 6 in 11776
too long: from 512, history 12800 refused; 6 in 11776
grown again: from 1536, history 2048 frees 3584; 5 in 10240
resumed 4608)");
}

}  // namespace
}  // namespace warmline::router
