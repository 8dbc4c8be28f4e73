#include <bzlib.h>
#include <fmt/format.h>
#include <gmock/gmock.h>

#include "base/files.hpp"
#include "base/random_hex.hpp"
#include "base/scope_exit.hpp"
#include "workers/install/github.hpp"
#include "workers/install/micromamba.hpp"
#include "workers/install/plan.hpp"
#include "workers/install/trial.hpp"
#include "workers/launch/programs.hpp"

namespace warmline::workers::install {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;
using testing::Optional;

auto refuses(const char* cause) { return testing::ThrowsMessage<std::runtime_error>(HasSubstr(cause)); }

constexpr Machine plain{System::gnu_linux, Processor::x64};
constexpr Machine nvidia{System::gnu_linux, Processor::x64, Backend::cuda, true, Toolkit{13, 0}};
constexpr Machine amd{System::gnu_linux, Processor::x64, Backend::hip, true};
constexpr Machine apple{System::macos, Processor::arm64, Backend::metal, true};

Release published() {
  Release release{.tag = "b7"};
  for (const std::string kind :
       {"ubuntu-x64", "ubuntu-arm64", "ubuntu-vulkan-x64", "ubuntu-cuda-12.8-x64", "ubuntu-cuda-13.5-x64",
        "ubuntu-cuda-13.5-arm64", "ubuntu-rocm-7.2-x64", "ubuntu-rocm-10.0-x64", "ubuntu-sycl-fp16-x64", "macos-arm64",
        "macos-x64", "android-arm64"}) {
    const std::string name = "llama-b7-bin-" + kind + ".tar.gz";
    if (kind.find("cuda") != std::string::npos) release.assets.push_back({.name = "cudart-" + name});
    release.assets.push_back({.name = name});
  }
  return release;
}

std::string archive_for(Backend backend, const Machine& machine) {
  return choose_archives(published(), backend, machine).front().name;
}

std::string archive_for_driver(std::optional<Toolkit> cuda, Processor processor = Processor::x64) {
  return archive_for(Backend::cuda, {System::gnu_linux, processor, Backend::cuda, true, cuda});
}

// As in "makers cuda!", where the mark says that the build must find a device.
std::vector<std::string> steps(const Plan& plan) {
  std::vector<std::string> words;
  for (const Attempt& attempt : plan.attempts) {
    words.push_back(fmt::format("{} {}{}", attempt.origin ? name_of(*attempt.origin) : "cache",
                                name_of(attempt.backend), attempt.needs_gpu ? "!" : ""));
  }
  return words;
}

Current installed(Origin origin, Backend backend) {
  return {.build = Build{.origin = origin, .backend = backend, .tag = "b7", .release = "v1.0.0"},
          .uses_gpu = backend != Backend::cpu};
}

TEST(InstallMachine, TheBestBackendWithADriverIsFound) {
  Survey survey{.system = "Linux\n", .processor = "aarch64\n", .lspci = "00:02.0 VGA compatible controller: Intel"};
  EXPECT_EQ(machine_from(survey).processor, Processor::arm64);
  EXPECT_FALSE(machine_from(survey).has_gpu);
  survey.lspci = "01:00.0 3D controller: NVIDIA Corporation AD104GL";
  survey.vulkaninfo = "deviceType = PHYSICAL_DEVICE_TYPE_CPU";
  EXPECT_TRUE(machine_from(survey).has_gpu);
  EXPECT_EQ(machine_from(survey).backend, Backend::cpu);
  survey.vulkaninfo = "deviceType = PHYSICAL_DEVICE_TYPE_DISCRETE_GPU";
  EXPECT_EQ(machine_from(survey).backend, Backend::vulkan);
  survey.rocminfo = "  Name:      gfx1100";
  EXPECT_EQ(machine_from(survey).backend, Backend::hip);
  survey.nvidia_gpus = "GPU 0: NVIDIA L4";
  EXPECT_EQ(machine_from(survey).backend, Backend::cuda);
  EXPECT_EQ(machine_from({.system = "Darwin\n", .processor = "arm64\n"}).backend, Backend::metal);
  EXPECT_EQ(machine_from({.system = "Darwin\n", .processor = "x86_64\n"}).backend, Backend::cpu);
}

TEST(InstallMachine, BothSpellingsOfTheDriversCudaVersionAreRead) {
  EXPECT_EQ(machine_from({.nvidia_banner = "Driver Version: 550.54  CUDA Version: 12.4 |"}).cuda, (Toolkit{12, 4}));
  EXPECT_EQ(machine_from({.nvidia_banner = "KMD Version: 610.43  CUDA UMD Version: 13.3 |"}).cuda, (Toolkit{13, 3}));
  EXPECT_EQ(machine_from({.nvidia_banner = "CUDA Version: N/A"}).cuda, std::nullopt);
}

TEST(InstallRelease, OnlyAWholeSha256CountsAsADigest) {
  const std::string hex(64, 'a');
  const Release release = parse_release(fmt::format(
      R"({{"tag_name":"b7","published_at":"2026-11-23T10:00:00Z","assets":[
        {{"name":"a","size":5,"digest":"sha256:{0}","browser_download_url":"http:\/\/m\/a"}},
        {{"name":"b","digest":null}},{{"name":"c","digest":"sha256:abc"}},{{"name":"d","digest":"blake2:{0}"}}]}})",
      hex));
  EXPECT_EQ(release.date, "2026-11-23");
  EXPECT_THAT(*release.find("a"), testing::FieldsAre("a", "http://m/a", hex, 5));
  for (const char* name : {"b", "c", "d"}) EXPECT_EQ(release.find(name)->sha256, "") << name;
}

TEST(InstallRelease, WhatIsNoReleaseIsRefused) {
  for (const char* text : {"", "<html>", "[]", R"({"tag_name":"b7"})", R"({"tag_name":"../b7","assets":[]})"}) {
    EXPECT_THAT([&] { return parse_release(text); }, refuses("not a release")) << text;
  }
}

TEST(InstallRelease, ATagHasOneSpellingAndNothingElseIsATag) {
  for (const char* text : {"b9222", "9222", "b9222\n"}) EXPECT_EQ(parse_tag(text), "b9222");
  for (const char* text : {"v1.0.12", "1.0.12"}) EXPECT_EQ(parse_tag(text), "v1.0.12");
  for (const char* text : {"", "b", "v1", "master", "b1/../b2", "b1 b2", "9*", "-b1"}) EXPECT_FALSE(parse_tag(text));
}

TEST(InstallRelease, EachMachineGetsItsOwnArchive) {
  EXPECT_EQ(archive_for(Backend::cpu, plain), "llama-b7-bin-ubuntu-x64.tar.gz");
  EXPECT_EQ(archive_for(Backend::cpu, {System::gnu_linux, Processor::arm64}), "llama-b7-bin-ubuntu-arm64.tar.gz");
  EXPECT_EQ(archive_for(Backend::cpu, {System::macos, Processor::x64}), "llama-b7-bin-macos-x64.tar.gz");
  EXPECT_EQ(archive_for(Backend::metal, apple), "llama-b7-bin-macos-arm64.tar.gz");
  EXPECT_EQ(archive_for(Backend::vulkan, amd), "llama-b7-bin-ubuntu-vulkan-x64.tar.gz");
  EXPECT_EQ(archive_for(Backend::hip, amd), "llama-b7-bin-ubuntu-rocm-10.0-x64.tar.gz");
  EXPECT_THAT([] { return archive_for(Backend::hip, {System::gnu_linux, Processor::arm64}); }, refuses("has none"));
  EXPECT_THAT([] { return archive_for(Backend::cpu, {System::gnu_linux, Processor::other}); }, refuses("has none"));
}

TEST(InstallRelease, TheCudaToolkitSuitsTheDriver) {
  EXPECT_THAT(archive_for_driver(Toolkit{14, 0}), HasSubstr("13.5-x64"));
  EXPECT_THAT(archive_for_driver(Toolkit{13, 5}), HasSubstr("13.5-x64"));
  EXPECT_THAT(archive_for_driver(Toolkit{13, 0}), HasSubstr("12.8-x64"));
  EXPECT_THAT(archive_for_driver(Toolkit{12, 2}), HasSubstr("12.8-x64"));
  EXPECT_THAT(archive_for_driver(std::nullopt), HasSubstr("12.8-x64"));
  EXPECT_THAT(archive_for_driver(Toolkit{13, 0}, Processor::arm64), HasSubstr("13.5-arm64"));
  EXPECT_THAT([] { return archive_for_driver(Toolkit{11, 8}); }, refuses("needs a driver for CUDA 12"));
}

TEST(InstallRelease, CudaComesWithItsLibrariesOrNotAtAll) {
  Release release = published();
  EXPECT_EQ(choose_archives(release, Backend::cuda, nvidia).at(1).name,
            "cudart-llama-b7-bin-ubuntu-cuda-12.8-x64.tar.gz");
  std::erase_if(release.assets, [](const RemoteFile& asset) { return asset.name.starts_with("cudart-"); });
  EXPECT_THAT([&] { return choose_archives(release, Backend::cuda, nvidia); }, refuses("lacks cudart-"));
}

TEST(InstallRelease, EarlierReleasesAreTakenInGrowingSteps) {
  std::string tags = R"([{"ref":"refs/tags/v1.31.0-rc1"},{"ref":"refs/tags/v1/../x"},{"ref":"refs/tags/v2.0.0"})";
  for (int minor = 0; minor < 40; ++minor) tags += fmt::format(R"(,{{"ref":"refs/tags/v1.{}.0"}})", minor);
  tags += "]";
  EXPECT_THAT(earlier_releases(tags, "v1.32.0"), ElementsAre("v1.31.0", "v1.29.0", "v1.23.0", "v1.5.0"));
  EXPECT_THAT(earlier_releases(tags, "v1.2.0"), ElementsAre("v1.1.0", "v1.0.0"));
  EXPECT_THAT(earlier_releases(tags, "v1.0.0"), IsEmpty());
  EXPECT_THAT([] { return earlier_releases("<html>", "v1.0.0"); }, refuses("not a list of tags"));
}

TEST(InstallMicromamba, TheProgramIsTakenOutOfItsPackage) {
  const auto folder = std::filesystem::temp_directory_path() / ("warmline-test-" + random_hex(8));
  const ScopeExit clean_up([&] { std::filesystem::remove_all(folder); });
  std::filesystem::create_directories(folder / "made/bin");
  replace_file(folder / "made/bin/micromamba", "#!/bin/sh\necho unpacked\n");
  std::filesystem::permissions(folder / "made/bin/micromamba", std::filesystem::perms::owner_all);
  run_checked({"tar", "-cf", folder / "plain", "-C", folder / "made", "bin/micromamba"});
  std::string tar = read_file(folder / "plain");
  std::string packed(tar.size(), '\0');
  auto size = static_cast<unsigned>(tar.size());
  ASSERT_EQ(BZ2_bzBuffToBuffCompress(packed.data(), &size, tar.data(), size, 9, 0, 0), BZ_OK);

  replace_file(folder / "package", packed.substr(0, size / 2));
  EXPECT_THAT([&] { return unpack_micromamba(folder / "package"); }, refuses("cannot be unpacked"));
  replace_file(folder / "package", packed.substr(0, size));
  EXPECT_EQ(run_checked({unpack_micromamba(folder / "package")}), "unpacked\n");
}

TEST(InstallTrial, AFailureIsJudgedByTheEnginesOwnWords) {
  const std::vector<Gpu> roomy{{.name = "CUDA0", .free_bytes = 8ULL << 30U}};
  const auto verdict = [](const char* log, const std::vector<Gpu>& gpus) {
    return judge_failure("ended", log, gpus).verdict;
  };
  EXPECT_EQ(judge_failure("ended", "a\n0.00.412.120 E ROCm error: invalid device function\nb\n", roomy).finding,
            "the driver cannot run its code on CUDA0: ROCm error: invalid device function");
  EXPECT_EQ(verdict("vk::Device::allocateMemory: ErrorOutOfDeviceMemory\n", roomy), Verdict::undecided);
  EXPECT_EQ(verdict("CUDA error: CUDA-capable device(s) is/are busy or unavailable\n", roomy), Verdict::undecided);
  EXPECT_EQ(verdict("ggml-cuda.cu:119: CUDA error\n", roomy), Verdict::broken);
  EXPECT_EQ(verdict("ggml-cuda.cu:119: CUDA error\n", {{.name = "CUDA0", .free_bytes = 1}}), Verdict::undecided);
  EXPECT_EQ(verdict("failed to initialize CUDA: CUDA driver version is insufficient\n", {}), Verdict::broken);
}

TEST(InstallTrial, AFullCardSitsOutUnlessAllAreFull) {
  const auto named = [](const char* name) { return testing::Field(&Gpu::name, name); };
  const Gpu full{.name = "full", .free_bytes = 1};
  const Gpu tight{.name = "tight", .free_bytes = 2};
  const Gpu roomy{.name = "roomy", .free_bytes = 8ULL << 30U};
  const Gpu enough{.name = "enough", .free_bytes = 2ULL << 30U};
  EXPECT_THAT(gpus_for_trial({enough, full, roomy}), ElementsAre(named("enough"), named("roomy")));
  EXPECT_THAT(gpus_for_trial({full, tight}), ElementsAre(named("tight")));
}

TEST(InstallBuild, AnEnginesOwnWordsTellItsAgeAndItsVectorCode) {
  const auto on = [](const char* features) {
    return fmt::format("I system_info: n_threads = 2 / 2 | {} | \n", features);
  };
  const Traits old = parse_traits("version: 1 (3c585b3)\n", on("CPU : SSE3 = 1 | LLAMAFILE = 1 | OPENMP = 1"));
  EXPECT_TRUE(old.predates_releases && old.lacks_vector_code);
  for (const char* features : {"CPU : SSE3 = 1 | AVX2 = 1", "MTL : EMBED_LIBRARY = 1 | CPU : NEON = 1"}) {
    const Traits current = parse_traits("version: 1.0.0-dev (build 0, commit unknown)\n", on(features));
    EXPECT_FALSE(current.predates_releases || current.lacks_vector_code) << features;
  }
  EXPECT_FALSE(parse_traits("", "").lacks_vector_code);
  EXPECT_THAT([&] { return parse_traits("", on("CUDA : ARCHS = 890")); }, refuses("code for the CPU"));
}

TEST(InstallBuild, AdviceIsOneLineAndOnlyForAnOldOrSlowEngine) {
  const std::chrono::sys_days today = std::chrono::year{2026} / 12 / 29;
  EXPECT_EQ(advice({.date = "2026-07-02", .traits = Traits{}}, today), std::nullopt);
  EXPECT_THAT(advice({.date = "2026-07-01"}, today), Optional(AllOf(HasSubstr("is old"), Not(HasSubstr("vector")))));
  EXPECT_THAT(
      advice({.traits = Traits{true, true}}, today),
      Optional(AllOf(HasSubstr("is old"), HasSubstr("no vector"), HasSubstr("--source"), Not(HasSubstr("\n")))));
}

TEST(InstallBuild, ARecordReadsBackAndADamagedOneIsNone) {
  const Build build{Origin::source, Backend::hip, "b7", "v1.0.0", "2026-11-23", "a \"b\"", true, Traits{false, true}};
  const std::string record = write_record(build);
  EXPECT_THAT(parse_record(record),
              Optional(testing::FieldsAre(Origin::source, Backend::hip, "b7", "v1.0.0", "2026-11-23", "a \"b\"", true,
                                          Optional(testing::FieldsAre(false, true)))));
  EXPECT_FALSE(parse_record(record.substr(0, record.size() / 2)));
  EXPECT_EQ(describe(parse_folder_name("9222-cuda").value()), "llama.cpp b9222 for cuda, from conda-forge");
  EXPECT_FALSE(parse_folder_name("9222-tpu"));
}

TEST(InstallPlan, AFirstInstallGoesFromTheBestBackendDownToTheCpu) {
  EXPECT_THAT(steps(plan_install({}, plain, {})), ElementsAre("cache cpu", "makers cpu", "conda-forge cpu"));
  EXPECT_THAT(steps(plan_install({}, amd, {})),
              ElementsAre("cache hip!", "makers hip!", "cache vulkan!", "makers vulkan!", "cache cpu", "makers cpu",
                          "conda-forge cpu"));
}

TEST(InstallPlan, ANamedBackendHasNoFallbackAndNeedsNoDevice) {
  EXPECT_THAT(steps(plan_install({.backend = Backend::vulkan}, plain, {})),
              ElementsAre("cache vulkan", "makers vulkan", "conda-forge vulkan"));
  EXPECT_THAT([] { return plan_install({.backend = Backend::metal}, plain, {}); }, refuses("Apple silicon"));
  EXPECT_THAT([] { return plan_install({.backend = Backend::cuda}, apple, {}); }, refuses("for macOS"));
}

TEST(InstallPlan, AnInstalledEngineStaysUnlessAnotherIsAskedFor) {
  const Current cpu = installed(Origin::conda_forge, Backend::cpu);
  for (const InstallRequest& request :
       {InstallRequest{}, {.backend = Backend::cpu}, {.version = "b7"}, {.version = "v1.0.0"}, {.retry = true}}) {
    EXPECT_THAT(plan_install(request, plain, cpu).attempts, IsEmpty());
  }
  EXPECT_THAT(plan_install({}, nvidia, cpu).attempts, IsEmpty());
  EXPECT_THAT(plan_install({}, nvidia, Current{.generates = false}).attempts, IsEmpty());
  for (const InstallRequest& request :
       {InstallRequest{.upgrade = true}, {.backend = Backend::cuda}, {.version = "b8"}, {.source = "b7"}}) {
    const Plan plan = plan_install(request, plain, cpu);
    EXPECT_FALSE(plan.attempts.empty() || plan.may_fail);
  }
}

TEST(InstallPlan, AnUpgradeNeverGivesUpTheGpuOrABetterBuild) {
  const InstallRequest upgrade{.upgrade = true};
  EXPECT_THAT(steps(plan_install(upgrade, nvidia, installed(Origin::makers, Backend::cuda))),
              ElementsAre("makers cuda!"));
  Current current = installed(Origin::source, Backend::cpu);
  EXPECT_THAT(steps(plan_install(upgrade, plain, current)), ElementsAre("makers cpu"));
  current.generates = false;
  EXPECT_THAT(steps(plan_install(upgrade, plain, current)), ElementsAre("makers cpu", "conda-forge cpu"));
  Current through_vulkan = installed(Origin::conda_forge, Backend::cpu);
  through_vulkan.uses_gpu = true;
  EXPECT_THAT(steps(plan_install(upgrade, amd, through_vulkan)), testing::Each(testing::EndsWith("!")));
}

TEST(InstallPlan, ABrokenBuildIsReplacedAsInAFirstInstall) {
  Current current = installed(Origin::makers, Backend::cuda);
  current.generates = current.uses_gpu = false;
  const Plan plan = plan_install({}, nvidia, current);
  EXPECT_EQ(plan.attempts, plan_install({}, nvidia, {}).attempts);
  EXPECT_FALSE(plan.may_fail);
  EXPECT_TRUE(plan.may_go_back_to("b1"));
}

TEST(InstallPlan, NeitherAPinNorAnUpgradeGoesBackTooFar) {
  EXPECT_FALSE(plan_install({.version = "b9"}, plain, {}).may_go_back_to("b8"));
  const Plan upgrade = plan_install({.upgrade = true}, plain, installed(Origin::makers, Backend::cpu));
  EXPECT_TRUE(upgrade.may_go_back_to("b10"));
  EXPECT_FALSE(upgrade.may_go_back_to("b7"));
  EXPECT_FALSE(plan_install({.upgrade = true}, plain, Current{}).may_go_back_to("b10"));
}

TEST(InstallPlan, ARetryTriesOnlyGpuBuildsAndKeepsThePin) {
  Current current = installed(Origin::makers, Backend::cpu);
  current.build->pinned = true;
  const Plan retry = plan_install({.retry = true}, nvidia, current);
  EXPECT_THAT(steps(retry),
              ElementsAre("cache cuda!", "makers cuda!", "conda-forge cuda!", "cache vulkan!", "makers vulkan!"));
  EXPECT_TRUE(retry.may_fail);
  EXPECT_EQ(retry.version, "b7");
  EXPECT_EQ(plan_install({.upgrade = true}, nvidia, current).version, "");
}

}  // namespace
}  // namespace warmline::workers::install
