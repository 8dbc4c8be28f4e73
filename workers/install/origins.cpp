#include "workers/install/origins.hpp"

#include <stdexcept>

#include <fmt/format.h>
#include <re2/re2.h>

#include "base/files.hpp"
#include "transcript/json/outline.hpp"
#include "workers/install/micromamba.hpp"
#include "workers/launch/devices.hpp"
#include "workers/launch/launch_spec.hpp"
#include "workers/launch/programs.hpp"

namespace warmline::workers::install {
namespace {

namespace fs = std::filesystem;

void download_asset(const RemoteFile& asset, const fs::path& target) {
  if (asset.sha256.empty()) {
    throw std::runtime_error(fmt::format("{} has no SHA-256 digest, so it cannot be verified", asset.name));
  }
  const auto report = [&](const std::string& line) {
    if (asset.size_bytes >= 1'000'000) say(line);
  };
  const Downloaded result = download_file(asset, {.report = report}, target);
  if (result.end != Downloaded::End::whole) {
    throw std::runtime_error(fmt::format("cannot download {}: {}", asset.name, result.error));
  }
}

RunOptions echoing_with(const std::vector<std::string>& variables) {
  return {.environment = with_variables(current_environment(), variables), .echo = true};
}

fs::path own_micromamba(const CacheWriter& writer) { return writer.root() / "bin" / "micromamba"; }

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

std::string tag_to_compile(const std::string& source) {
  const auto tag = parse_tag(source == "latest" ? fetch_release(engine_repository, "").tag : source);
  if (!tag)
    throw std::runtime_error(fmt::format("'{}' is neither a folder nor a tag such as v1.0.0 or b12767", source));
  return *tag;
}

std::string member_of_answer(std::string_view path, std::string_view member) {
  const std::string text = ask_github(path);
  return json::Outline::lenient(text)[member].text();
}

// GitHub has no digest for an archive of source. A commit's id is one, and git checks the files against it.
void clone_tag(const std::string& tag, const fs::path& tree) {
  const std::string commit = member_of_answer(fmt::format("{}/commits/tags/{}", engine_repository, tag), "sha");
  const std::string url = member_of_answer(engine_repository, "clone_url");
  say(fmt::format("Fetching the source of llama.cpp {}", tag));
  run_checked({"git", "clone", "--quiet", "--depth", "1", "--branch", tag, "--", url, tree.string()},
              {.environment = with_variables(current_environment(), {"GIT_TERMINAL_PROMPT=0"})});
  if (run_checked({"git", "-C", tree.string(), "rev-parse", "HEAD"}) != commit + "\n") {
    throw std::runtime_error(fmt::format("the clone of {} is not the commit {} that the API names", tag, commit));
  }
}

std::optional<std::string> backend_option(Backend backend, const Machine& machine) {
  switch (backend) {
    case Backend::cuda:
      return "-DGGML_CUDA=ON";
    case Backend::metal:
      return "-DGGML_METAL=ON";
    case Backend::hip:
      return "-DGGML_HIP=ON";
    case Backend::vulkan:
      return "-DGGML_VULKAN=ON";
    case Backend::cpu:
      break;
  }
  return machine.system == System::macos ? std::optional("-DGGML_METAL=OFF") : std::nullopt;
}

// The toolkits put their compilers where CMake does not look.
std::vector<std::string> compiler_variables(Backend backend) {
  if (backend == Backend::cuda && variable("CUDACXX").empty()) {
    if (const auto nvcc = find_tool("nvcc")) return {"CUDACXX=" + nvcc->string()};
  }
  if (backend == Backend::hip && variable("HIPCXX").empty()) {
    if (const Finished asked = run_program({"hipconfig", "-l"}); asked.status == 0) {
      return {"HIPCXX=" + asked.last_line() + "/clang"};
    }
  }
  return {};
}

std::string compile_jobs() {
  std::string jobs = variable("WARMLINE_JOBS");
  if (jobs.empty()) return std::to_string(usable_cores());
  if (!RE2::FullMatch(jobs, R"([1-9]\d{0,3})")) {
    throw std::runtime_error(fmt::format("WARMLINE_JOBS is '{}', which is not a number of jobs", jobs));
  }
  return jobs;
}

// One static program, without the web page and the model downloads: they need the network, and warmline uses neither.
fs::path compile(const fs::path& tree, Backend backend, const Machine& machine, const fs::path& build) {
  if (!fs::exists(tree / "CMakeLists.txt")) {
    throw std::runtime_error(fmt::format("{} has no CMakeLists.txt, so it is not llama.cpp's source", tree.string()));
  }
  const std::string jobs = compile_jobs();
  std::vector<std::string> configure{"cmake", "-S", tree.string(), "-B", build.string()};
  configure.insert(configure.end(), {"-DCMAKE_BUILD_TYPE=Release", "-DBUILD_SHARED_LIBS=OFF", "-DGGML_NATIVE=ON",
                                     "-DLLAMA_BUILD_TESTS=OFF", "-DLLAMA_BUILD_EXAMPLES=OFF", "-DLLAMA_BUILD_UI=OFF",
                                     "-DLLAMA_USE_PREBUILT_UI=OFF", "-DLLAMA_OPENSSL=OFF", "-DLLAMA_CURL=OFF"});
  if (const auto option = backend_option(backend, machine)) configure.push_back(*option);
  const RunOptions options = echoing_with(compiler_variables(backend));
  say(fmt::format("Compiling {} for {}", tree.string(), name_of(backend)));
  run_checked(configure, options);
  run_checked({"cmake", "--build", build.string(), "--target", "llama-server", "--parallel", jobs}, options);
  return build / "bin" / "llama-server";
}

}  // namespace

MakersRelease resolve_release(const std::string& version, const fs::path& work) {
  const Release release = fetch_release(engine_repository, version);
  const RemoteFile* pointer = release.find("nightly-tag.txt");
  if (pointer == nullptr) return {.archives = release};
  const auto file = work / (release.tag + "-nightly-tag");
  download_asset(*pointer, file);
  const auto tag = parse_tag(read_file(file));
  if (!tag) throw std::runtime_error("the nightly-tag.txt of " + release.tag + " names no build");
  return {fetch_release(engine_repository, *tag), release.tag};
}

Build makers_build(const MakersRelease& release, Backend backend, const std::vector<RemoteFile>& archives) {
  Build build{.origin = Origin::makers,
              .backend = backend,
              .tag = release.archives.tag,
              .release = release.name,
              .date = release.archives.date};
  for (const RemoteFile& archive : archives) {
    build.identity += (build.identity.empty() ? "" : " ") + archive.name + "@sha256:" + archive.sha256;
  }
  return build;
}

// Each archive has one top folder, and the programs look for their libraries beside themselves.
void unpack_archives(const std::vector<RemoteFile>& archives, const fs::path& folder, const fs::path& work) {
  fs::create_directories(folder / "bin");
  for (const RemoteFile& archive : archives) {
    const fs::path file = work / (archive.sha256 + ".tar.gz");
    download_asset(archive, file);
    run_checked(
        {"tar", "-xzf", file.string(), "-C", (folder / "bin").string(), "--strip-components=1", "--no-same-owner"});
    fs::remove(file);
  }
}

fs::path conda_tool(const Machine& machine, const CacheWriter& writer) {
  fs::path own = own_micromamba(writer);
  for (const fs::path& name : {fs::path("micromamba"), fs::path("mamba"), fs::path("conda"), own}) {
    if (auto found = find_program(name)) return *found;
  }
  try {
    const fs::path package = writer.work() / "micromamba.tar.bz2";
    download_asset(micromamba_package(machine), package);
    fs::create_directories(own.parent_path());
    // In two steps, since engines/ may be on another disk.
    const fs::path draft = own.string() + ".new";
    fs::copy_file(unpack_micromamba(package), draft, fs::copy_options::overwrite_existing);
    fs::rename(draft, own);
  } catch (const std::runtime_error& error) {
    throw std::runtime_error(
        fmt::format("micromamba, mamba or conda must be on PATH, as micromamba cannot be fetched: {}", error.what()));
  }
  return own;
}

StoredBuild install_from_conda_forge(const std::string& tag, Backend backend, const Machine& machine,
                                     const CacheWriter& writer) {
  const fs::path tool = conda_tool(machine, writer);
  std::vector<std::string> variables;
  if (tool == own_micromamba(writer)) {
    variables.push_back("MAMBA_ROOT_PREFIX=" + (writer.root() / "mamba").string());
  }
  // The solver asks the driver which CUDA it may use. An image is built without one.
  if (backend == Backend::cuda && machine.backend != Backend::cuda && variable("CONDA_OVERRIDE_CUDA").empty()) {
    variables.emplace_back("CONDA_OVERRIDE_CUDA=12.9");
  }
  StoredBuild stored{.build = {.origin = Origin::conda_forge, .backend = backend, .tag = tag}};
  stored.folder = writer.new_folder(stored.build);  // packages hold their own path, so the folder is final
  const std::string spec = package_spec(tag, backend);
  say(fmt::format("Installing {} from conda-forge", spec));
  const Finished created = run_program({tool.string(), "create", "--yes", "--quiet", "--prefix", stored.folder.string(),
                                        "--override-channels", "--channel", "conda-forge", spec},
                                       echoing_with(variables));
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

StoredBuild install_from_source(const std::string& source, Backend backend, const Machine& machine,
                                const CacheWriter& writer) {
  StoredBuild stored{.build = {.origin = Origin::source, .backend = backend}};
  fs::path tree = fs::absolute(source);
  if (!fs::is_directory(tree)) {
    stored.build.tag = tag_to_compile(source);
    tree = writer.work() / "source";
    clone_tag(stored.build.tag, tree);
  }
  const fs::path program = compile(tree, backend, machine, writer.work() / "build");
  stored.build.identity = "llama-server@sha256:" + sha256_of(program);
  stored.folder = writer.new_folder(stored.build);
  fs::create_directories(stored.engine().parent_path());
  fs::copy_file(program, stored.engine());
  return stored;
}

}  // namespace warmline::workers::install
