#include "workers/launch/fit/sizing.hpp"

#include <random>

#include <gmock/gmock.h>

#include "workers/launch/fit/memory_report.hpp"
#include "workers/launch/fit/pinning.hpp"

namespace warmline::workers {
namespace {

using config::gib;
using config::kib;
using config::mib;

// With the KV of Llama 3.1 8B.
Claim weighing(std::uint64_t weights_gib, std::size_t trained = 131072) {
  return {.use = {weights_gib * gib, 0, 128 * kib}, .margin = gib, .longest = trained};
}

Claim embedder() { return {.use = {gib}, .margin = gib, .context = 8192, .group = std::string(config::helper_group)}; }

Room cards(const std::vector<std::uint64_t>& sizes_gib, std::vector<Claim> others = {}, std::size_t places = 1) {
  Room room{.others = std::move(others), .loading = config::Loading{.max_models = places}};
  for (const std::uint64_t size : sizes_gib) room.devices.push_back({"G", size * gib});
  return room;
}

TEST(Sizing, TheContextIsWhatTheCardHolds) {
  EXPECT_EQ(choose_size(weighing(5), cards({12})), (Size{1, 49152}));
  EXPECT_EQ(choose_size(weighing(5), cards({16})), (Size{2, 40960}));
  EXPECT_EQ(choose_size(weighing(5), cards({80})), (Size{2, 131072}));
  EXPECT_EQ(choose_size(weighing(5, 4096), cards({12})), (Size{2, 4096}));
  EXPECT_EQ(choose_size(weighing(20), cards({12})), (Size{1, 32768})) << "it spills at any size";
}

TEST(Sizing, WhatTheUserHasSetStays) {
  Claim claim = weighing(5);
  claim.slots = 3;
  EXPECT_EQ(choose_size(claim, cards({12})), (Size{3, 16384}));
  claim.context = 65536;
  EXPECT_EQ(choose_size(claim, cards({12})), (Size{3, 65536}));
  claim.slots.reset();
  EXPECT_EQ(choose_size(claim, cards({16})), (Size{1, 65536}));
  EXPECT_EQ(choose_size(claim, cards({24})), (Size{2, 65536}));
}

TEST(Sizing, AReplicaGetsTheCardsThatItNeedsAndNoMore) {
  EXPECT_EQ(choose_size(weighing(5), cards({24, 24})).cards, 1U);
  Claim large = weighing(40);
  EXPECT_EQ(choose_size(large, cards({24, 24})), (Size{1, 34816, 2}));
  large.replicas = 2;
  EXPECT_EQ(choose_size(large, cards({48, 48, 48, 48, 48})).cards, 2U);
  Claim shared = weighing(5);
  shared.replicas = 2;
  EXPECT_EQ(choose_size(shared, cards({24})), (Size{1, 49152}));
}

TEST(Sizing, RoomIsLeftForModelsThatMayBeLoadedBeside) {
  EXPECT_EQ(choose_size(weighing(5), cards({12}, {weighing(5), embedder()})), (Size{1, 32768}));
  EXPECT_EQ(choose_size(weighing(5), cards({32}, {weighing(5)})), (Size{2, 106496})) << "they take turns";
  EXPECT_EQ(choose_size(weighing(5), cards({32}, {weighing(5)}, 2)), (Size{2, 40960}));
  EXPECT_EQ(choose_size(weighing(5), cards({32}, {weighing(25)}, 2)), (Size{2, 106496})) << "they cannot share it";
  EXPECT_EQ(choose_size(weighing(5), cards({32, 32}, {weighing(5)}, 2)), (Size{2, 106496}));
  EXPECT_EQ(choose_size(weighing(5), cards({32}, {{.is_known = false}}, 2)), (Size{2, 32768}));
  EXPECT_EQ(choose_size(weighing(6), cards({12}, {embedder()})), (Size{1, 32768})) << "and not 24k";
  EXPECT_EQ(choose_size(weighing(10), cards({12}, {embedder()})), (Size{1, 8192})) << "the embedder has to spill";
}

TEST(Sizing, OnTheCpuAContextGrowsOnlyIntoHalfOfTheMemory) {
  Room room = cards({32});
  room.is_host_memory = true;
  EXPECT_EQ(choose_size(weighing(5), room), (Size{2, 40960}));
}

TEST(Sizing, AModelThatCanFitAlwaysDoes) {
  for (unsigned round = 0; round < 2000; ++round) {
    std::mt19937 random(round);
    Claim claim = weighing(1 + (random() % 60), std::size_t{2048} << (random() % 8));
    claim.use.per_slot = (random() % 200) * mib;
    const std::vector<std::uint64_t> sizes(1 + (random() % 4), 8 + (random() % 40));
    const Room room = cards(sizes, {weighing(1 + (random() % 30)), embedder()}, 1 + (random() % 2));
    const Size size = choose_size(claim, room);
    const Size least{1, std::min<std::size_t>(4096, claim.longest), sizes.size()};
    ASSERT_LE(size.context, claim.longest) << round;
    ASSERT_GE(size.context, least.context) << round;
    if (claim.bytes(least) <= sizes.size() * sizes[0] * gib) {
      ASSERT_LE(claim.bytes(size), size.cards * sizes[0] * gib) << round;
    }
  }
}

TEST(Pinning, FlagsConfineAModelToSomeCards) {
  EXPECT_TRUE(allows_gpu({}, "CUDA1"));
  EXPECT_TRUE(allows_gpu({"--device", "CUDA0,CUDA1"}, "CUDA1"));
  EXPECT_FALSE(allows_gpu({"--device", "CUDA0,CUDA11"}, "CUDA1"));
  EXPECT_FALSE(allows_gpu({"-sm", "none"}, "CUDA1"));
  EXPECT_TRUE(allows_gpu({"-sm", "none", "-mg", "1"}, "CUDA1"));
  EXPECT_TRUE(allows_gpu({"-sm", "none", "-dev", "CUDA1,CUDA0"}, "CUDA1"));
}

TEST(Pinning, ModelsOnOtherCardsOrOnTheCpuShareNoMemory) {
  const std::vector<std::string> gpus{"CUDA0"};
  const std::vector<std::string> first{"CUDA_VISIBLE_DEVICES=0"};
  EXPECT_TRUE(may_share_gpus(gpus, {}, {}));
  EXPECT_TRUE(may_share_gpus(gpus, first, {}));
  EXPECT_TRUE(may_share_gpus(gpus, first, {.env = {"CUDA_VISIBLE_DEVICES=1,0"}}));
  EXPECT_FALSE(may_share_gpus(gpus, first, {.env = {"CUDA_VISIBLE_DEVICES=1"}}));
  EXPECT_FALSE(may_share_gpus(gpus, {}, {.args = {"--device", "CUDA1"}}));
  EXPECT_FALSE(may_share_gpus(gpus, first, {.args = {"--device", "none"}}));
}

GgufHeader eight_layers() {
  return {{{"general.architecture", "a"}},
          {{"a.block_count", {8}},
           {"a.embedding_length", {512}},
           {"a.attention.head_count", {8}},
           {"a.attention.head_count_kv", {2}}}};
}

TEST(MemoryEstimate, OnlyAttentionLayersCountForTheCacheAndTheOthersHaveAState) {
  GgufHeader header = eight_layers();
  EXPECT_EQ(estimate_memory(header, 0).per_token, 8 * 2 * 128 * 2);
  EXPECT_EQ(estimate_memory(header, 0).per_slot, 0U);
  EXPECT_EQ(estimate_memory(header, 0, {"-ctk", "q8_0", "--cache-type-v", "q4_0"}).per_token, 8 * 2 * 2 * (34 + 18));
  header.numbers["a.full_attention_interval"] = {4};
  EXPECT_EQ(estimate_memory(header, 0).per_token, 2 * 2 * 128 * 2);
  header.numbers["a.attention.head_count_kv"] = {0, 0, 0, 2, 0, 0, 0, 0};
  header.numbers["a.ssm.inner_size"] = {1024};
  header.numbers["a.ssm.state_size"] = {16};
  header.numbers["a.ssm.conv_kernel"] = {4};
  EXPECT_EQ(estimate_memory(header, 0).per_token, 2 * 128 * 2);
  EXPECT_EQ(estimate_memory(header, 0).per_slot, 7 * 4 * 1024 * (16 + 3));
}

TEST(MemoryEstimate, FlagsTellWhereTheCacheIs) {
  EXPECT_TRUE(keeps_kv_on_host(eight_layers(), {"-ngl", "4"}));
  EXPECT_TRUE(keeps_kv_on_host(eight_layers(), {"-nkvo"}));
  for (const char* all : {"99", "all", "-1"}) EXPECT_FALSE(keeps_kv_on_host(eight_layers(), {"-ngl", all})) << all;
  EXPECT_EQ(engine_margin({"--fit-target", "256,512"}), 256 * mib);
}

TEST(MemoryReport, TheShortfallCountsTheMarginAndTheProjector) {
  MemoryReport report;
  report.read("0.00.1 I srv load_model: [mtmd] estimated worst-case memory usage of mmproj is 99.50 MiB (took 1 ms)\n");
  report.read("0.00.2 I common_params_fit_impl: projected to use 11000 MiB of device mem");
  EXPECT_EQ(report.shortfall(gib), 0U);
  report.read("ory vs. 12000 MiB of free device memory\n0.00.3 I load_tensors: offloaded 30/33 layers to GPU\n");
  EXPECT_EQ(report.shortfall(gib), 124 * mib);
  EXPECT_EQ(report.shortfall(0), 0U);
  EXPECT_EQ(report.layers_on_cpu, 3U);
}

TEST(MemoryReport, AProjectorOnTheCpuTakesNothingOfTheGpu) {
  MemoryReport report(std::vector<std::string>{"--no-mmproj-offload"});
  report.read("estimated worst-case memory usage of mmproj is 900.50 MiB\n");
  report.read("projected to use 10900 MiB of device memory vs. 12000 MiB of free device memory\n");
  EXPECT_EQ(report.shortfall(gib), 0U);
}

}  // namespace
}  // namespace warmline::workers
