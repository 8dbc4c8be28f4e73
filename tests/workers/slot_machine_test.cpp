#include "workers/llama/slot_machine.hpp"

#include <algorithm>
#include <random>

#include <gmock/gmock.h>

namespace warmline::workers::llama {
namespace {

using Action = SlotAction::Kind;
using Event = SlotEvent::Kind;
using testing::ElementsAre;

constexpr Key earlier_tenant{1, 1};
constexpr Key later_tenant{2, 2};

SharedTokens shared(Tokens tokens) { return std::make_shared<const Tokens>(std::move(tokens)); }

// A slot as the engine has it. It fails the test on a call that would abort the engine, or mix two tenants.
struct RealSlot {
  Tokens tokens;
  Key owner;
  bool is_scrubbed = false;

  [[nodiscard]] bool ends_with_or_in(TokenSpan prompt) const {
    return common_prefix(TokenSpan(tokens), prompt) == prompt.size();
  }

  // The engine gets through `done` tokens of it.
  SlotEvent prefill(const SlotAction& action, std::size_t done, SlotRules rules) {
    const TokenSpan wanted = TokenSpan(*action.tokens).first(action.count);
    const std::size_t cached = action.reuses ? common_prefix(TokenSpan(tokens), wanted) : 0;
    EXPECT_FALSE(action.reuses && !rules.rewinds_freely && ends_with_or_in(wanted)) << "the engine would abort";
    if (action.reuses && rules.avoids_recall && action.purpose != "guard" && rules.rewinds_freely) {
      EXPECT_TRUE(!rules.always_recalls && (cached == tokens.size() || cached == wanted.size())) << "it may recall";
    }
    const TokenSpan kept = wanted.first(std::max(done, cached));
    tokens.assign(kept.begin(), kept.end());
    is_scrubbed = false;
    return {.cached = cached, .evaluated = action.count - cached};
  }

  void expect_described_by(const router::Frontier& frontier) const {
    if (!frontier.scope) return;
    EXPECT_EQ(frontier.scope, owner);
    EXPECT_EQ(frontier.length.value_or(tokens.size()), tokens.size());
    EXPECT_LE(frontier.stable, frontier.size());
    EXPECT_LE(frontier.held, frontier.tokens ? common_prefix(tokens, *frontier.tokens) : 0);
  }
};

struct Scene {
  SlotRules rules;
  RealSlot slot;
  router::Frontier frontier;
  router::Plan plan;
  SlotUser user;
  enum class Work : std::uint8_t { prepare, save, settle } work = Work::prepare;

  [[nodiscard]] SlotMachine machine() const {
    if (work == Work::save) return SlotMachine::saving(frontier, rules, frontier.stable);
    return work == Work::settle ? SlotMachine::settling(frontier, rules)
                                : SlotMachine::preparing(frontier, rules, plan, user);
  }
};

// A slot after a turn, and the next thing that is asked of it.
Scene draw_scene(unsigned seed) {
  std::mt19937 random(seed);
  const auto chance = [&](unsigned in) { return random() % in == 0; };
  const auto between = [&](std::size_t low, std::size_t high) { return low + (random() % (high - low + 1)); };
  const auto going_on = [&](const Tokens& from, std::size_t kept, std::size_t added) {
    Tokens tokens(from.begin(), from.begin() + static_cast<std::ptrdiff_t>(kept));
    std::generate_n(std::back_inserter(tokens), added, [&] { return static_cast<Token>(between(1000, 9000)); });
    return tokens;
  };

  Scene scene{.rules = {chance(2), chance(4), chance(5), chance(3), chance(5), false, seed}};
  const Tokens expected = going_on({}, 0, between(10, 30));
  const std::size_t held = between(5, expected.size());
  scene.slot = {going_on(expected, held, chance(2) ? 0 : between(1, 4)), earlier_tenant};
  scene.frontier = {.scope = earlier_tenant, .tokens = shared(expected), .held = held, .prompt = 5};
  scene.frontier.stable = between(5, expected.size());
  if (!chance(4)) scene.frontier.length = scene.slot.tokens.size();
  scene.work = chance(2) ? Scene::Work::prepare : (chance(2) ? Scene::Work::save : Scene::Work::settle);

  const bool is_stranger = chance(3);
  const Tokens prompt = going_on(expected, between(4, expected.size()), chance(4) ? 0 : between(1, 12));
  scene.user = {.scope = is_stranger ? later_tenant : earlier_tenant, .prompt = {shared(prompt)}};
  router::Plan& plan = scene.plan;
  if (chance(2)) plan.save = scene.frontier.stable;
  plan.clear = is_stranger;
  plan.resume = is_stranger ? 0 : std::min(scene.frontier.fork(prompt), prompt.size() - 1);
  if (chance(3)) {
    plan.resume = between(2, prompt.size() - 1);
    plan.restore = router::Snapshot{.tokens = shared(going_on(prompt, plan.resume, 0)), .position = plan.resume};
  }
  if (chance(2) && plan.resume + 1 < prompt.size()) plan.marks = {{between(plan.resume + 1, prompt.size() - 1)}};
  return scene;
}

// What goes wrong, and at which action. An aborted call may have done nothing, half of its work, or all of it.
struct Mishap {
  std::size_t at = SIZE_MAX;
  Event kind = Event::done;
  std::size_t halves_done = 0;
};

struct Played {
  std::vector<Action> actions;
  RealSlot slot;
  router::Frontier frontier;
  std::optional<router::Reason> failure;
};

SlotEvent carry_out(const SlotAction& action, const Scene& scene, const router::Frontier& frontier, RealSlot& slot,
                    std::size_t halves) {
  if (action.kind == Action::prefill) {
    const bool is_users = action.tokens == scene.user.prompt.tokens;
    EXPECT_FALSE(is_users && action.reuses && slot.owner != scene.user.scope) << "it resumes from another tenant";
    return slot.prefill(action, action.count * halves / 2, scene.rules);
  }
  if (action.kind == Action::save) {
    EXPECT_TRUE(std::ranges::equal(slot.tokens, TokenSpan(*frontier.tokens).first(action.count)));
    EXPECT_EQ(frontier.scope, slot.owner);
  } else if (action.kind == Action::scrub) {
    slot = {{1}, scene.user.scope, true};
  } else if (action.kind == Action::restore && scene.plan.restore) {
    EXPECT_TRUE(slot.is_scrubbed) << "the last conversation's checkpoints would stay";
    slot = {*scene.plan.restore->tokens, scene.user.scope};
  }
  return {};
}

Played play(const Scene& scene, Mishap mishap = {}) {
  Played played{.slot = scene.slot};
  SlotMachine machine = scene.machine();
  SlotEvent event;
  while (const std::optional<SlotAction> action = machine.next(event)) {
    const bool is_local = action->kind == Action::find_room || action->kind == Action::verify;
    const bool fails = played.actions.size() == mishap.at && action->kind != Action::announce;
    const std::size_t halves = fails ? mishap.halves_done : 2;
    event = halves > 0 ? carry_out(*action, scene, machine.frontier(), played.slot, halves) : SlotEvent();
    if (fails) event = {is_local ? Event::unfit : mishap.kind};
    played.actions.push_back(action->kind);
    if (played.actions.size() > 30) throw std::logic_error("it does not end");
  }
  played.frontier = machine.frontier();
  played.failure = machine.failure();
  played.slot.expect_described_by(played.frontier);
  return played;
}

// The request that follows must be safe to send as the session sends it.
void expect_ready(const Scene& scene, const Played& played) {
  if (scene.work != Scene::Work::prepare || !may_reuse(played.frontier, scene.rules, scene.user.prompt)) return;
  EXPECT_EQ(played.slot.owner, scene.user.scope);
  EXPECT_TRUE(scene.rules.rewinds_freely || !played.slot.ends_with_or_in(*scene.user.prompt.tokens));
}

TEST(SlotMachine, WhateverFailsAtWhicheverStepTheFrontierStaysTrue) {
  std::size_t mishaps = 0;
  for (unsigned seed = 0; seed < 1500 && !HasFailure(); ++seed) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    const Scene scene = draw_scene(seed);
    const Played whole = play(scene);
    expect_ready(scene, whole);
    EXPECT_FALSE(whole.failure);
    for (std::size_t at = 0; at < whole.actions.size(); ++at) {
      SCOPED_TRACE(testing::Message() << "step " << at);
      expect_ready(scene, play(scene, {at, Event::refused, 0}));
      expect_ready(scene, play(scene, {at, Event::refused, 1}));
      for (std::size_t halves = 0; halves <= 2; ++halves) play(scene, {at, Event::aborted, halves});
      ++mishaps;
    }
  }
  EXPECT_GT(mishaps, 3000U);
}

Scene restoring_scene() {
  const SharedTokens old = shared({11, 12, 13, 14});
  return {.slot = {*old, earlier_tenant},
          .frontier = {.scope = earlier_tenant, .tokens = old, .held = 4, .length = 4, .stable = 4},
          .plan = {.resume = 2, .save = 4, .restore = router::Snapshot{.tokens = shared({21, 22}), .position = 2}},
          .user = {.scope = later_tenant, .prompt = {shared({21, 22, 23})}}};
}

TEST(SlotMachine, ARestoreSavesTheOldFrontierAndScrubsFirst) {
  const Played played = play(restoring_scene());
  EXPECT_THAT(played.actions, ElementsAre(Action::find_room, Action::save, Action::announce, Action::verify,
                                          Action::scrub, Action::restore));
  EXPECT_TRUE(played.frontier.is_exactly(2));
}

TEST(SlotMachine, AFailedSaveDoesNotCostTheRestore) {
  for (const std::size_t at : {0U, 1U}) {
    const Played played = play(restoring_scene(), {at, Event::refused});
    EXPECT_THAT(played.slot.tokens, ElementsAre(21, 22));
    EXPECT_FALSE(played.failure);
  }
}

TEST(SlotMachine, AFailedRestoreEndsInAnEmptySlotAndAReason) {
  for (const std::size_t at : {3U, 5U}) {
    const Played played = play(restoring_scene(), {at, Event::refused});
    EXPECT_TRUE(played.slot.is_scrubbed);
    EXPECT_EQ(played.failure, router::Reason::restore_failed);
  }
}

TEST(SlotMachine, AWarmTurnNeedsNoCall) {
  const Scene scene = restoring_scene();
  const router::Prompt next{shared({11, 12, 13, 14, 15})};
  for (const SlotRules rules : {SlotRules{}, SlotRules{.rewinds_freely = false}, SlotRules{.avoids_recall = true}})
    EXPECT_FALSE(needs_preparing({0, scene.frontier, {.resume = 4}}, rules, next));
}

TEST(SlotMachine, ALongHybridFrontierIsSettledOnlyIfMoreThanItsEndOfTurnIsMissing) {
  const auto is_settled = [](std::size_t size, std::size_t missing) {
    router::Frontier frontier{.scope = earlier_tenant, .tokens = shared(Tokens(size, 7)), .held = size - missing};
    frontier.length = frontier.held;
    frontier.stable = size;
    return SlotMachine::settling(frontier, {.rewinds_freely = false}).next({}).has_value();
  };
  EXPECT_TRUE(is_settled(1000, 1));
  EXPECT_FALSE(is_settled(100'000, 1));
  EXPECT_TRUE(is_settled(100'000, 2));
}

// Drafted tokens stay in the slot, and the guard that an unknown end calls for would cost the whole reply.
TEST(SlotMachine, AHybridModelThatDraftsIsNotSettled) {
  Scene scene = restoring_scene();
  scene.work = Scene::Work::settle;
  scene.frontier.held = 2;
  scene.frontier.length.reset();
  scene.rules = {.rewinds_freely = false};
  EXPECT_THAT(play(scene).actions, ElementsAre(Action::prefill, Action::prefill));
  scene.rules.drafts = true;
  EXPECT_THAT(play(scene).actions, ElementsAre());
}

}  // namespace
}  // namespace warmline::workers::llama
