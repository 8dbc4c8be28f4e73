#include "workers/install/conda_forge.hpp"

#include <stdexcept>

#include <fmt/format.h>

#include "base/files.hpp"
#include "transcript/json/outline.hpp"
#include "workers/install/commands.hpp"
#include "workers/install/github.hpp"
#include "workers/launch/launch_spec.hpp"

namespace warmline::workers::install {
namespace {

namespace fs = std::filesystem;

fs::path own_micromamba(const EngineCache& cache) { return cache.root() / "bin" / "micromamba"; }

Asset micromamba_for(const Machine& machine) {
  if (machine.system == System::other || machine.processor == Processor::other) {
    throw std::runtime_error("there is none for this system");
  }
  const bool is_mac = machine.system == System::macos;
  const char* arm = is_mac ? "arm64" : "aarch64";
  const auto name =
      fmt::format("micromamba-{}-{}", is_mac ? "osx" : "linux", machine.processor == Processor::x64 ? "64" : arm);
  const Release release = fetch_release("mamba-org/micromamba-releases", "");
  if (const Asset* asset = release.find(name)) return *asset;
  throw std::runtime_error(fmt::format("its release {} has no {}", release.tag, name));
}

// A package's version is the build's number. On Linux the CPU build has Vulkan, and Apple silicon has only one build.
std::string package_spec(const std::string& tag, Backend backend) {
  const char* variant = backend == Backend::cuda ? "cuda*" : "cpu*";
  return fmt::format("llama.cpp={}={}", tag.empty() ? "*" : tag.substr(1), backend == Backend::metal ? "*" : variant);
}

void read_package(StoredBuild& stored) {
  Build& build = stored.build;
  build.identity = conda_package_in(stored.folder);
  const std::string text = read_file(stored.folder / "conda-meta" / (build.identity + ".json"));
  const auto package = json::Outline::lenient(text);
  build.tag = parse_tag(package["version"].text()).value_or(build.tag);
  if (const std::size_t time = package["timestamp"].count().value_or(0); time != 0) {
    // micromamba records seconds, and conda milliseconds.
    const std::chrono::seconds built(static_cast<std::int64_t>(time < 100'000'000'000 ? time : time / 1000));
    build.date = date_of(std::chrono::sys_days(std::chrono::floor<std::chrono::days>(built)));
  }
}

}  // namespace

fs::path conda_tool(const EngineCache& cache, const CacheWriter& writer, const Machine& machine) {
  fs::path own = own_micromamba(cache);
  for (const fs::path& name : {fs::path("micromamba"), fs::path("mamba"), fs::path("conda"), own}) {
    if (auto found = find_program(name)) return *found;
  }
  const fs::path file = writer.work() / "micromamba";
  try {
    download(micromamba_for(machine), file);
  } catch (const std::runtime_error& error) {
    throw std::runtime_error(
        fmt::format("micromamba, mamba or conda must be on PATH, as micromamba cannot be fetched: {}", error.what()));
  }
  fs::permissions(file, fs::perms::owner_exec | fs::perms::group_exec | fs::perms::others_exec, fs::perm_options::add);
  fs::create_directories(own.parent_path());
  fs::rename(file, own);
  return own;
}

StoredBuild install_from_conda_forge(const std::string& tag, Backend backend, const Machine& machine,
                                     const EngineCache& cache, const CacheWriter& writer) {
  const fs::path tool = conda_tool(cache, writer, machine);
  RunOptions options{.echo = true};
  if (tool == own_micromamba(cache)) {
    options.environment.push_back("MAMBA_ROOT_PREFIX=" + (cache.root() / "mamba").string());
  }
  // The solver asks the driver which CUDA it may use. An image is built without one.
  if (backend == Backend::cuda && machine.backend != Backend::cuda && variable("CONDA_OVERRIDE_CUDA").empty()) {
    options.environment.emplace_back("CONDA_OVERRIDE_CUDA=12.9");
  }
  StoredBuild stored{.build = {.origin = Origin::conda_forge, .backend = backend, .tag = tag}};
  stored.folder = writer.new_folder(stored.build);  // packages hold their own path, so this one is final
  const std::string spec = package_spec(tag, backend);
  say(fmt::format("Installing {} from conda-forge", spec));
  const Finished created = run({tool.string(), "create", "--yes", "--quiet", "--prefix", stored.folder.string(),
                                "--override-channels", "--channel", "conda-forge", spec},
                               options);
  // A quiet micromamba does not say that it found no such package.
  if (created.status != 0) {
    throw std::runtime_error(fmt::format("{} {}: the channel may be out of reach, or have no {}",
                                         tool.filename().string(), created.ending, spec));
  }
  read_package(stored);
  return stored;
}

std::string conda_package_in(const fs::path& folder) {
  std::error_code ignored;
  for (const auto& entry : fs::directory_iterator(folder / "conda-meta", ignored)) {
    if (std::string name = entry.path().stem().string(); name.starts_with("llama.cpp-")) return name;
  }
  return {};
}

}  // namespace warmline::workers::install
