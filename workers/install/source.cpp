#include "workers/install/source.hpp"

#include <stdexcept>

#include <fmt/format.h>
#include <re2/re2.h>

#include "base/files.hpp"
#include "transcript/json/outline.hpp"
#include "workers/install/commands.hpp"
#include "workers/install/github.hpp"
#include "workers/launch/devices.hpp"
#include "workers/launch/launch_spec.hpp"

namespace warmline::workers::install {
namespace {

namespace fs = std::filesystem;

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
              {.environment = {"GIT_TERMINAL_PROMPT=0"}});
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
    if (const Finished asked = run({"hipconfig", "-l"}, {}); asked.status == 0) {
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
  const RunOptions options{.environment = compiler_variables(backend), .echo = true};
  say(fmt::format("Compiling {} for {}", tree.string(), name_of(backend)));
  run_checked(configure, options);
  run_checked({"cmake", "--build", build.string(), "--target", "llama-server", "--parallel", jobs}, options);
  return build / "bin" / "llama-server";
}

}  // namespace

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
