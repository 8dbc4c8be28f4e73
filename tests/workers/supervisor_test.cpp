#include "workers/launch/supervisor.hpp"

#include <csignal>
#include <cstdlib>

#include <fcntl.h>
#include <fmt/format.h>
#include <gmock/gmock.h>
#include <sys/stat.h>

#include "base/files.hpp"
#include "tests/workers/canned_server.hpp"
#include "tests/workers/scratch.hpp"
#include "workers/launch/backoff.hpp"
#include "workers/launch/devices.hpp"
#include "workers/launch/engine_log.hpp"
#include "workers/launch/launcher.hpp"

namespace warmline::workers {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::HasSubstr;

auto throws(const std::string& part) { return testing::ThrowsMessage<std::runtime_error>(HasSubstr(part)); }

struct Supervising : testing::Test {
  Scratch scratch;

  // The stand-in engine runs `script` in the scratch folder.
  [[nodiscard]] LaunchSpec spec_for(const std::string& script) const {
    scratch.write("m.gguf", "GGUF");
    scratch.write("engine", "#!/bin/sh\ncd \"${0%/*}\"\n" + script + "\n");
    fs::permissions(scratch / "engine", fs::perms::owner_all);
    return {scratch / "engine", scratch / "m.gguf", {}, scratch / "logs", "org/m", 1, 2, 512, {}};
  }

  [[nodiscard]] bool has_line(const std::string& file) const {
    return eventually([&] { return scratch.read(file).ends_with('\n'); });
  }
};

TEST_F(Supervising, AnEngineThatNeverStartsIsReportedWithItsLog) {
  const Supervisor supervisor(spec_for("echo $LLAMA_API_KEY \"$@\" >> runs; echo out of memory >&2; exit 7"));
  ASSERT_TRUE(eventually([&] { return supervisor.failure().has_value(); }));
  EXPECT_THAT(supervisor.failure().value_or(""), testing::ContainsRegex("status 7"));
  EXPECT_THAT(supervisor.failure().value_or(""), HasSubstr("out of memory"));
  EXPECT_GE(supervisor.status(0).restarts, 3U);

  const auto runs = scratch.read("runs");
  const auto first = runs.substr(0, runs.find('\n') + 1);
  EXPECT_THAT(runs, testing::StartsWith(first + first + first));
  EXPECT_THAT(first, testing::StartsWith(supervisor.replicas().at(0).api_key + " "));
  EXPECT_EQ(fs::status(scratch / "logs/org_m-0.log").permissions(), fs::perms::owner_read | fs::perms::owner_write);
}

TEST_F(Supervising, AnEngineThatDiesIsRestartedWithoutAFailure) {
  const Supervisor supervisor(spec_for("echo $$ > pid; exec sleep 60"));
  const CannedServer health(CannedServer::ok, supervisor.replicas().at(0).port);
  ASSERT_TRUE(has_line("pid"));
  ASSERT_TRUE(eventually([&] { return supervisor.status(0).is_healthy; }));
  ::kill(std::stoi(scratch.read("pid")), SIGKILL);
  ASSERT_TRUE(eventually([&] { return supervisor.status(0).restarts == 1 && supervisor.status(0).is_healthy; }));
  EXPECT_EQ(supervisor.failure(), std::nullopt);
}

TEST_F(Supervising, AnEngineHasItsOwnGroupAndNeitherOurDescriptorsNorOurSignalMask) {
  const Descriptor inheritable(::open("/dev/null", O_RDONLY));
  sigset_t term;
  sigemptyset(&term);
  sigaddset(&term, SIGTERM);
  pthread_sigmask(SIG_BLOCK, &term, nullptr);
  {
    const Supervisor supervisor(spec_for("[ -e /dev/fd/" + std::to_string(inheritable.get()) + " ] && echo > leak\n" +
                                         "trap 'echo > stopped; exit' TERM; sleep 60 & echo $$ > pid; wait"));
    pthread_sigmask(SIG_UNBLOCK, &term, nullptr);
    ASSERT_TRUE(has_line("pid"));
    EXPECT_NE(::getpgid(std::stoi(scratch.read("pid"))), ::getpgrp());
  }
  EXPECT_TRUE(fs::exists(scratch / "stopped"));
  EXPECT_FALSE(fs::exists(scratch / "leak"));
}

TEST_F(Supervising, AnEngineThatIgnoresTermIsKilled) {
  {
    const Supervisor supervisor(spec_for("trap '' TERM; echo $$ > pid; exec sleep 600"));
    ASSERT_TRUE(has_line("pid"));
  }
  EXPECT_NE(::kill(std::stoi(scratch.read("pid")), 0), 0);
}

// A shell dies of TERM at once, while the engine that it started is still saving its cache.
TEST_F(Supervising, ACommandsEngineGetsTheTimeToSaveButNoMoreThanItsLimit) {
  const auto stop = [&](std::string_view on_term, std::optional<std::chrono::milliseconds> limit) {
    LaunchSpec spec = spec_for(fmt::format("(trap '{}' TERM; echo > ready; sleep 600 & wait; wait) & wait", on_term));
    spec.command = {spec.binary.string()};
    spec.stop_timeout = limit;
    fs::remove(scratch / "ready");
    const Supervisor supervisor(spec);
    ASSERT_TRUE(has_line("ready"));
  };
  stop("sleep 0.3; echo > saved", std::nullopt);
  EXPECT_TRUE(fs::exists(scratch / "saved"));
  stop("sleep 30; echo > late", std::chrono::milliseconds(50));
  EXPECT_FALSE(fs::exists(scratch / "late"));
}

// A suite of this name runs first, before a call has started the thread that a forked child would lack.
using SupervisingDeathTest = Supervising;

// A pipe reads as ended once its last writer is gone, whether or not anybody reaps the orphan.
TEST_F(SupervisingDeathTest, NoEngineOutlivesAKilledProxy) {
  ASSERT_EQ(::mkfifo((scratch / "alive").c_str(), S_IRWXU), 0);
  const Descriptor alive(::open((scratch / "alive").c_str(), O_RDONLY | O_NONBLOCK));
  const auto spec = spec_for("exec 3> alive; sleep 60 & echo > ready; wait");
  const auto run_and_die = [&] {
    const Supervisor supervisor(spec);
    if (has_line("ready")) ::kill(::getpid(), SIGKILL);
  };
  EXPECT_EXIT(run_and_die(), testing::KilledBySignal(SIGKILL), "");
  char byte = 0;
  EXPECT_TRUE(eventually([&] { return ::read(alive.get(), &byte, 1) == 0; }));
}

TEST_F(Supervising, ABadModelOrArgumentIsRefusedAtOnce) {
  const LaunchSpec given = spec_for("");
  config::Config config{.models = {{.launch = config::Launch{.model = given.model, .binary = given.binary}}}};
  config::Launch& spec = config.models[0].launch.value();
  const auto findings = [&] { return config::describe(inspect_launches(config)); };
  EXPECT_EQ(findings(), "");
  for (const auto* arg : {"--port", "--host=0.0.0.0", "-np", "--api_key"}) {
    spec.args = {arg};
    EXPECT_THAT(findings(), HasSubstr("launch.args must not hold")) << arg;
  }
  scratch.write("m.gguf", "<html>");
  EXPECT_THAT(findings(), HasSubstr("not a GGUF"));
  fs::remove(spec.model);
  EXPECT_THAT(findings(), HasSubstr("cannot read the model"));
}

TEST_F(Supervising, TheSystemsConfigFileObeysTheSameRulesAndCountsInTheIdentity) {
  auto spec = spec_for("exec sleep 60");
  spec.system_config = scratch / "config.ini";
  EXPECT_EQ(Supervisor(spec).status(0).identity, launch_identity(spec));
  scratch.write("config.ini", "cache-type-k = q8_0\n");
  EXPECT_NE(Supervisor(spec).status(0).identity, launch_identity(spec));
  scratch.write("config.ini", "tools = all\n");
  EXPECT_THAT([&] { const Supervisor supervisor(spec); }, throws("config.ini, which must not set tools"));
}

TEST_F(Supervising, ReplicasThatShareADeviceLoadInTurn) {
  auto spec = spec_for("");
  spec.replicas = 2;
  spec.gpus = {"CUDA0"};
  scratch.write("engine", R"sh(#!/bin/sh
cd "${0%/*}"
mkdir loading || echo > overlapped
echo "$LLAMA_API_KEY" >> started
sleep 0.2
rmdir loading)sh");
  const Supervisor supervisor(spec);
  for (const auto& replica : supervisor.replicas())
    ASSERT_TRUE(eventually([&] { return scratch.read("started").find(replica.api_key) != std::string::npos; }));
  EXPECT_FALSE(fs::exists(scratch / "overlapped"));
}

TEST_F(Supervising, IdentityFollowsEveryFileThatShapesAState) {
  auto spec = spec_for("");
  spec.model = scratch / "m-00001-of-00002.gguf";
  spec.args = {"--lora-scaled", (scratch / "lora").string() + ":0.5"};
  const auto files = {"engine", "m-00001-of-00002.gguf", "m-00002-of-00002.gguf", "lora"};
  for (const auto* name : files) scratch.write(name, "GGUF");
  for (const auto* name : files) {
    const auto before = launch_identity(spec);
    EXPECT_EQ(launch_identity(spec), before);
    fs::last_write_time(scratch / name, fs::last_write_time(scratch / name) - 1s);
    EXPECT_NE(launch_identity(spec), before) << name;
  }
  const auto before = launch_identity(spec);
  spec.args.emplace_back("--swa-full");
  EXPECT_NE(launch_identity(spec), before);
}

TEST_F(Supervising, ARunningReplicaKeepsItsIdentityWhenTheModelIsReplaced) {
  const LaunchSpec spec = spec_for("echo > ready; exec sleep 60");
  const Supervisor supervisor(spec);
  ASSERT_TRUE(has_line("ready"));
  const auto loaded = launch_identity(spec);
  scratch.write("m.gguf", "GGUF, retrained");
  EXPECT_NE(launch_identity(spec), loaded);
  EXPECT_EQ(supervisor.status(0).identity, loaded);
}

TEST_F(Supervising, TheConfiguredEngineWinsOverTheBundledOne) {
  const auto own = spec_for("").binary;
  const auto bundled = scratch / "cache/engine/bin/llama-server";
  fs::create_directories(bundled.parent_path());
  fs::copy(own, bundled);
  ::setenv("WARMLINE_CACHE", (scratch / "cache").c_str(), 1);
  EXPECT_EQ(find_engine({}), bundled);
  EXPECT_EQ(find_engine(own), own);
  EXPECT_EQ(find_engine("sh").filename(), "sh");
  EXPECT_THAT([&] { return find_engine(scratch / "absent"); }, throws("warmline engine install"));
  ::unsetenv("WARMLINE_CACHE");
}

TEST_F(Supervising, GpusComeFromTheEnginesListing) {
  scratch.write("lister", R"(#!/bin/sh
echo '  Device 0: L4, compute capability 8.9
Available devices:
  CUDA0: NVIDIA L4 (22478 MiB, 22200 MiB free)
  Vulkan1: Radeon (RADV) (8192 MiB, 0 MiB free)
  BLAS: MKL (0 MiB, 0 MiB free)')");
  fs::permissions(scratch / "lister", fs::perms::owner_all);
  EXPECT_THAT(list_gpus(scratch / "lister", {}, [] { return false; }),
              ElementsAre(testing::FieldsAre("CUDA0", 22200 * config::mib)));
}

TEST_F(Supervising, TheLogIsBoundedAndItsTailQuotesNoPrompt) {
  EngineLog log(scratch / "log", 1000);
  for (int i = 0; i < 500; ++i) log.append("routine line\n");
  log.append("id 0 | task 2 | old: ... my\nsecret\nid 0 | task 2 | new: ... secret\n");
  log.append("id 0 | task 2 |   114   101\nid 0 | task 2 |   114   102\nassertion failed");
  EXPECT_LE(fs::file_size(scratch / "log") + fs::file_size(scratch / "log.1"), 2000U);
  EXPECT_THAT(log.tail(), testing::EndsWith("routine line\n  assertion failed"));
  EXPECT_THAT(read_file(scratch / "log"), testing::EndsWith("routine line\n"));
}

TEST(Backoff, DoublesUpToHalfAMinute) {
  EXPECT_EQ(restart_delay(1), 100ms);
  EXPECT_EQ(restart_delay(3), 400ms);
  EXPECT_EQ(restart_delay(1000), 30s);
}

}  // namespace
}  // namespace warmline::workers
