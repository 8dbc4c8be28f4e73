#include "workers/launch/engine_command.hpp"

#include <gmock/gmock.h>

#include "workers/launch/devices.hpp"
#include "workers/launch/engine_rules.hpp"
#include "workers/llama/capabilities.hpp"

namespace warmline::workers {
namespace {

using llama::RamCache;
using llama::SlotProfile;
using testing::ContainsRegex;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

std::string command_line(LaunchSpec spec, std::size_t replica) {
  spec.gpus = {"G0", "G1"};
  std::string line;
  for (const auto& arg : engine_command(spec, {8, {}}, replica, 9, "secret").argv) line += arg + " ";
  return line;
}

TEST(EngineCommand, ReplicasShareCoresAndTakeGpusInTurn) {
  const LaunchSpec spec{"e", "m.gguf", "kv", "logs", "m", 3, 2, 512, {}};
  EXPECT_EQ(command_line(spec, 1),
            "e --no-kv-unified --no-webui --offline --metrics --slots -m m.gguf --host 127.0.0.1 --port 9 -np 2 "
            "-c 1024 --alias m -t 3 --slot-save-path kv --ctx-checkpoints 8 --cache-ram 0 --device G1 ");
  EXPECT_THAT(command_line(spec, 2), ContainsRegex("-t 2 .*--device G0"));
}

TEST(EngineCommand, AReplicaGetsAllItsCardsAndALoneOneChoosesItsThreads) {
  LaunchSpec spec{.replicas = 2, .gpus = {"G0", "G1", "G2", "G3"}, .cards = 2};
  const Host host{.cores = 8, .has_all_cores = true};
  EXPECT_THAT(engine_command(spec, host, 1, 9, "").argv, testing::IsSupersetOf({"G2,G3", "-t"}));
  spec.replicas = 1;
  EXPECT_THAT(engine_command(spec, host, 0, 9, "").argv, Not(testing::Contains("-t")));
  EXPECT_THAT(engine_command(spec, {.cores = 2}, 0, 9, "").argv, testing::Contains("-t")) << "in a container";
}

TEST(EngineCommand, OnlyFlagsThatAreKnownToChangeNoKvAreLeftOutOfTheIdentity) {
  const std::vector<std::string> args{"--temp",  "0.7",  "--rope-scale", "2",         "--seed", "-1", "--top_k=4",
                                      "--mlock", "-ctk", "q8_0",         "--unheard", "-5",     "-t", "8"};
  EXPECT_THAT(without_harmless_flags(args), ElementsAre("--rope-scale", "2", "-ctk", "q8_0", "--unheard", "-5"));
}

TEST(EngineCommand, TheUsersChoicesWinAndWithoutSnapshotsOrTenantsTheRamCacheStays) {
  LaunchSpec spec{"e", "m.gguf", "", "logs", "m", 1, 2, 512, {"--threads", "5", "-dev", "none"}};
  EXPECT_THAT(command_line(spec, 0), testing::EndsWith("--threads 5 -dev none "));
  EXPECT_THAT(command_line(spec, 0), Not(ContainsRegex(" -t |--device|--cache-ram|--slot-save-path|checkpoints")));
  spec.has_tenants = true;
  EXPECT_THAT(command_line(spec, 0), HasSubstr("--cache-ram 0"));
}

TEST(EngineCommand, TheCountOfCheckpointsIsTheOneThatTheEngineGets) {
  EXPECT_EQ(kept_checkpoints({}), 32U);
  EXPECT_EQ(kept_checkpoints({.snapshot_dir = "kv"}), 8U);
  const LaunchSpec own{.snapshot_dir = "kv", .args = {"-ctxcp", "3", "--swa_checkpoints", "20"}};
  EXPECT_EQ(kept_checkpoints(own), 20U);
  EXPECT_THAT(command_line(own, 0), Not(HasSubstr("--ctx-checkpoints")));
}

TEST(EngineCommand, NeitherVariablesNorTheUsersConfigFileCanSetArguments) {
  const Host host{.environment = {"LLAMA_ARG_API_PREFIX=/x", "LLAMA_API_KEY=old", "PATH=/bin", "AIP_MODE=PREDICTION",
                                  "XDG_CONFIG_HOME=/home/a/.config", "LLAMA_SERVER_ROUTER_PORT=1"}};
  EXPECT_THAT(engine_command({}, host, 0, 9, "new").environment,
              ElementsAre("PATH=/bin", "XDG_CONFIG_HOME=/dev/null", "LLAMA_API_KEY=new", "LLAMA_SERVER_SLOTS_DEBUG=1"));
}

TEST(EngineRules, FlagsThatOpenTheEngineOrPickAnotherModelAreRefused) {
  for (const char* arg :
       {"--connect", "--connect_code", "--agent", "-ag", "--tools=all", "--mcp-servers-json", "--webui-mcp-proxy",
        "--kv-unified-per-slot", "--gpt-oss-20b-default", "--fim-qwen-7b-spec"}) {
    EXPECT_THROW(check_engine_args({arg}), std::runtime_error) << arg;
  }
  EXPECT_NO_THROW(check_engine_args({"--no-agent", "--spec-default", "--alias", "tools", "", "-ngl", "20"}));
}

TEST(EngineRules, AConfigFileIsRefusedForWhatTheCommandLineCannotUndo) {
  for (const char* ini : {"agent = true", "[*]\r\nag=1 ; why not\r\n", "[default]\nno-agent = false",
                          "LLAMA_ARG_TOOLS = all", "LLAMA_API_KEY\t=\tk", "[other]\nport = 1\n[ * ]\rconnect =",
                          "reuse-port = false", "sleep-idle-seconds = 60", "hf = a/b", "api-prefix = /\xff"}) {
    EXPECT_THROW(check_engine_config(ini, "f"), std::runtime_error) << ini;
  }
  for (const char* ini : {"", "port = 1\nc = 4096\nkv-unified = true\nno-slots = 1", "agent = off\nno-agent = true",
                          "; tools = all\n# agent = 1", "[some-model]\ntools = all", "version = 1\ntemp = 0.2"}) {
    EXPECT_NO_THROW(check_engine_config(ini, "f")) << ini;
  }
}

std::vector<std::string> gpus(const std::vector<std::string>& devices, std::string listing = "") {
  listing += "Available devices:\n";
  for (const std::string& device : devices) listing += "  " + device + " (16000 MiB, 15000 MiB free)\n";
  std::vector<std::string> names;
  for (const Gpu& gpu : parse_gpus(listing)) names.push_back(gpu.name);
  return names;
}

TEST(Devices, OnlyOneBackEndsDiscreteDevicesAreDealtOut) {
  EXPECT_THAT(gpus({"Vulkan0: NVIDIA L4", "CUDA0: NVIDIA L4", "CUDA1: NVIDIA L4", "Vulkan1: NVIDIA L4"}),
              ElementsAre("CUDA0", "CUDA1"));
  EXPECT_THAT(gpus({"ROCm0: AMD Radeon RX 7900 XTX", "ROCm1: AMD Radeon Graphics"}), ElementsAre("ROCm0"));
  EXPECT_THAT(gpus({"ROCm0: AMD Radeon 780M", "Vulkan0: AMD Radeon 780M (RADV PHOENIX)", "Vulkan1: NVIDIA RTX 4070"}),
              ElementsAre("Vulkan1"));
  EXPECT_THAT(gpus({"Vulkan0: Intel(R) UHD Graphics 770 (ADL-S GT1)", "Vulkan1: Intel(R) Arc(tm) A770 Graphics (DG2)",
                    "Vulkan2: AMD Radeon RX 6800M", "Vulkan3: llvmpipe (LLVM 15.0.6, 256 bits)"}),
              ElementsAre("Vulkan1", "Vulkan2"));
  EXPECT_THAT(gpus({"Vulkan0: Novel", "Vulkan1: Card"},
                   "ggml_vulkan: 0 = Novel (x) | uma: 1 | fp16: 1\nggml_vulkan: 1 = Card (x) | uma: 0 | fp16: 1\n"),
              ElementsAre("Vulkan1"));
}

TEST(Devices, TheLogTellsApartCardsOfOneName) {
  EXPECT_THAT(gpus({"ROCm0: AMD Radeon Graphics", "ROCm1: AMD Radeon Graphics"},
                   "  Device 0: AMD Radeon Graphics, gfx1036 (0x1036), VMM: no, Wave Size: 32\n"
                   "  Device 1: AMD Radeon Graphics, gfx1201 (0x1201), VMM: no, Wave Size: 32\n"),
              ElementsAre("ROCm1"));
  EXPECT_THAT(gpus({"Vulkan0: AMD Radeon Graphics (RADV RAPHAEL)", "Vulkan1: AMD Radeon Graphics (RADV GFX1201)"},
                   "ggml_vulkan: 0 = AMD (radv) | uma: 1 | fp16: 1\nggml_vulkan: 1 = AMD (radv) | uma: 0 | fp16: 1\n"),
              ElementsAre("Vulkan1"));
}

TEST(Devices, AnIntegratedGpuIsUsedIfThereIsNoOther) {
  EXPECT_THAT(gpus({"Vulkan0: AMD Radeon 8060S Graphics", "ROCm0: Radeon 8060S Graphics"}), ElementsAre("ROCm0"));
  EXPECT_THAT(gpus({"MTL0: Apple M3 Max", "BLAS: Accelerate"}), ElementsAre("MTL0"));
  EXPECT_THAT(parse_gpus("Available devices:\n  (none)\n"), testing::IsEmpty());
}

TEST(SlotProfile, OneStoredWithoutTheRamCacheIsTakenToRecall) {
  const SlotProfile stored = SlotProfile::parse(R"({"instance":"i","rewinds_freely":true,"exposes_text":true})");
  EXPECT_TRUE(stored.recalls() && stored.keeps_idle_slots && stored.reads_carrier);
  const SlotProfile probed{
      .reads_carrier = false, .keeps_idle_slots = false, .ram_cache = RamCache::none, .state_bytes = 7};
  EXPECT_EQ(SlotProfile::parse(probed.serialize()).serialize(), probed.serialize());
}

}  // namespace
}  // namespace warmline::workers
