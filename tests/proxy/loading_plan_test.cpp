#include "proxy/models/loading_plan.hpp"

#include <algorithm>
#include <random>

#include <gmock/gmock.h>

namespace warmline::proxy {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;
using Load = LoadingPlan::Load;

Footprint taking(std::uint64_t bytes) { return {{{"G", 10}}, bytes}; }

LoadState loaded(double last_used, std::uint64_t bytes = 1) {
  return {
      .phase = LoadPhase::loaded, .footprint = taking(bytes), .last_used = Seconds(last_used), .load_time = Seconds(1)};
}

LoadState wanted(double since, std::uint64_t bytes = 1) {
  return {.can_load = true, .footprint = taking(bytes), .wanted_since = Seconds(since), .load_time = Seconds(1)};
}

LoadingPlan plan(std::vector<LoadState> models, std::size_t places, double now) {
  return plan_loading(std::move(models), config::Loading{.max_models = places}, Seconds(now));
}

TEST(LoadingPlan, OnlyAsManyGoAsTheMemoryNeeds) {
  EXPECT_THAT(plan({loaded(1, 1), loaded(2, 6), loaded(3, 2), wanted(9, 5)}, 9, 9).unload, ElementsAre(1));
  EXPECT_THAT(plan({loaded(1, 4), loaded(2, 4), wanted(9, 9)}, 9, 9).unload, testing::UnorderedElementsAre(0, 1));
}

TEST(LoadingPlan, AModelLargerThanTheDeviceLoadsBesideThoseThatAreKept) {
  LoadState kept = loaded(1);
  kept.is_kept = true;
  EXPECT_THAT(plan({kept, loaded(2), wanted(9, 50)}, 9, 9).unload, ElementsAre(1));
  EXPECT_THAT(plan({kept, wanted(9, 50)}, 9, 9).load, ElementsAre(Load{1}));
}

TEST(LoadingPlan, AModelInUseStaysUntilItPausesOrItsTimeIsUp) {
  EXPECT_THAT(plan({loaded(4), wanted(5)}, 1, 5).unload, ElementsAre(0)) << "one client, which changes models";
  EXPECT_THAT(plan({loaded(6), wanted(5)}, 1, 7).unload, IsEmpty());
  EXPECT_THAT(plan({loaded(6), wanted(5)}, 1, 8).unload, ElementsAre(0));
  LoadState busy = loaded(6);
  busy.turns = 1;
  EXPECT_THAT(plan({busy, wanted(5)}, 1, 24).unload, IsEmpty());
  EXPECT_THAT(plan({busy, wanted(5)}, 1, 25).unload, ElementsAre(0));
}

LoadState in(std::string group, LoadState state) {
  state.group = std::move(group);
  return state;
}

TEST(LoadingPlan, ModelsSwapWithinTheirGroupAndAcrossGroupsOnlyForMemory) {
  const config::Loading limits{.max_models = 1, .groups = {{"g", 1}}};
  const Seconds now{9};
  EXPECT_THAT(plan_loading({loaded(1), in("g", wanted(9))}, limits, now).load, ElementsAre(Load{1}));
  EXPECT_THAT(plan_loading({loaded(1), in("g", loaded(2)), in("g", wanted(9))}, limits, now).unload, ElementsAre(1));
  EXPECT_THAT(plan_loading({loaded(1, 6), in("g", wanted(9, 6))}, limits, now).unload, ElementsAre(0));
}

TEST(LoadingPlan, AHelperNeitherPushesOutAChatModelNorWaitsForOne) {
  const LoadingPlan crowded = plan({loaded(1, 9), in("helpers", wanted(9, 3))}, 1, 9);
  EXPECT_THAT(crowded.unload, IsEmpty());
  EXPECT_THAT(crowded.load, ElementsAre(Load{1}));
  EXPECT_THAT(plan({loaded(9), wanted(8), in("helpers", wanted(9))}, 1, 9).load, ElementsAre(Load{2}));
}

TEST(LoadingPlan, HelpersStopPassingAModelThatWaitsOnlyForTheirMemory) {
  EXPECT_THAT(plan({in("helpers", loaded(9)), wanted(8, 10), in("helpers", wanted(9))}, 1, 9).load, IsEmpty());
}

TEST(LoadingPlan, ASwapInOneGroupHoldsUpAnotherOnlyForMemory) {
  const config::Loading limits{.max_models = 1, .groups = {{"g", 1}, {"h", 1}}};
  const Seconds now{9};
  EXPECT_THAT(plan_loading({loaded(9), wanted(8), in("g", wanted(9))}, limits, now).load, ElementsAre(Load{2}));
  EXPECT_THAT(plan_loading({in("h", loaded(9)), wanted(8, 10), in("g", wanted(9))}, limits, now).load, IsEmpty());
}

TEST(LoadingPlan, KeptHelpersLeaveAPlaceForTheOthers) {
  LoadState kept = in("helpers", loaded(1));
  kept.is_kept = true;
  EXPECT_THAT(plan({kept, kept, in("helpers", wanted(9))}, 1, 9).load, ElementsAre(Load{2}));
  EXPECT_THAT(plan({kept, kept, in("helpers", loaded(1))}, 1, 9).unload, IsEmpty());
}

TEST(LoadingPlan, AModelWaitsForTheCardThatHoldsItAndDoesNotSpillFromASmallOne) {
  LoadState holder = loaded(1, 20);
  LoadState waiter = wanted(9, 20);
  holder.footprint.devices = waiter.footprint.devices = {{"large", 24}, {"small", 8}};
  const LoadingPlan next = plan({holder, waiter}, 9, 9);
  EXPECT_THAT(next.load, IsEmpty());
  EXPECT_THAT(next.unload, ElementsAre(0));
}

TEST(LoadingPlan, ModelsThatAllStayAreSpreadOverTheCards) {
  LoadState model = wanted(1, 6);
  model.is_kept = true;
  model.footprint.devices = {{"G0", 10}, {"G1", 10}};
  EXPECT_THAT(plan_loading({model, model, model}, std::nullopt, Seconds(1)).load,
              ElementsAre(Load{0, 0}, Load{1, 1}, Load{2, 0}));
}

TEST(LoadingPlan, ALowerLimitTakesEffectWithoutARequest) {
  EXPECT_THAT(plan({loaded(2), loaded(1), loaded(3)}, 2, 9).unload, ElementsAre(1));
}

// Each step is a second, in which loads and unloads end, and every model gets requests at random.
TEST(LoadingPlan, UnderAnyTrafficTheLimitsHoldAndNoneStarves) {
  for (unsigned seed = 0; seed < 30; ++seed) {
    std::mt19937 random(seed);
    const std::size_t places = 1 + (seed % 3);
    std::vector<LoadState> models(5);
    for (LoadState& model : models)
      model = {.can_load = true, .footprint = taking(1 + (random() % 10)), .load_time = Seconds(1)};
    for (Seconds now{1}; now < Seconds(500); ++now) {
      for (LoadState& model : models) {
        if (model.phase == LoadPhase::loading) model.loaded_at = now;
        if (model.phase == LoadPhase::loading) model.phase = LoadPhase::loaded;
        if (model.phase == LoadPhase::unloading) model.phase = LoadPhase::unloaded;
        if (random() % 4 != 0 && !model.wanted_since) model.wanted_since = now;
        model.turns = model.phase == LoadPhase::loaded && std::exchange(model.wanted_since, std::nullopt) ? 1 : 0;
        if (model.turns > 0) model.last_used = now;
        ASSERT_LT(now - model.wanted_since.value_or(now), Seconds(100)) << "seed " << seed;
      }
      const LoadingPlan next = plan(models, places, now.count());
      for (const std::size_t model : next.unload) models[model].phase = LoadPhase::unloading;
      for (const Load& load : next.load) models[load.model].phase = LoadPhase::loading;
      std::uint64_t bytes = 0;
      for (const LoadState& model : models)
        bytes += model.phase == LoadPhase::unloaded ? 0 : model.footprint.replica_bytes;
      ASSERT_LE(bytes, 10U) << "seed " << seed;
      ASSERT_LE(models.size() - std::ranges::count(models, LoadPhase::unloaded, &LoadState::phase), places);
    }
  }
}

}  // namespace
}  // namespace warmline::proxy
