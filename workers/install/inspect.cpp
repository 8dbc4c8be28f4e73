#include "workers/install/inspect.hpp"

#include <stdexcept>

#include <fmt/format.h>

#include "workers/install/commands.hpp"
#include "workers/launch/devices.hpp"

namespace warmline::workers::install {
namespace {

constexpr std::chrono::seconds survey_timeout{30};
constexpr std::chrono::seconds start_timeout{120};  // Metal compiles its shaders first

std::string answer_of(const std::vector<std::string>& words) {
  const Finished finished = run(words, {.timeout = survey_timeout});
  return finished.status == 0 ? finished.output : "";
}

// The user's llama.cpp/config.ini could make this start fetch a model, or open a tunnel.
Finished run_engine(const std::vector<std::string>& words) {
  return run(words, {.environment = {"XDG_CONFIG_HOME=/nonexistent"}, .timeout = start_timeout});
}

[[noreturn]] void refuse_engine(const Finished& finished) {
  const std::string said = finished.last_line();
  throw std::runtime_error(
      fmt::format("it does not start: llama-server {}{}{}", finished.ending, said.empty() ? "" : ": ", said));
}

}  // namespace

Machine inspect_machine() {
  return machine_from({.system = run_checked({"uname", "-s"}),
                       .processor = run_checked({"uname", "-m"}),
                       .nvidia_gpus = answer_of({"nvidia-smi", "-L"}),
                       .nvidia_banner = answer_of({"nvidia-smi"}),
                       .rocminfo = answer_of({"rocminfo"}),
                       .vulkaninfo = answer_of({"vulkaninfo", "--summary"}),
                       .lspci = answer_of({"lspci"})});
}

std::optional<Traits> start_once(const std::filesystem::path& engine, bool may_lack_driver) {
  const Finished version = run_engine({engine.string(), "--version"});
  if (version.status != 0) {
    if (may_lack_driver && version.output.find("libcuda.so.1: cannot open") != std::string::npos) return std::nullopt;
    refuse_engine(version);
  }
  // It loads its back ends and names their features, and then exits, since this is no model.
  const Finished start =
      run_engine({engine.string(), "--model", "/dev/null", "--host", "127.0.0.1", "--port", "0", "--verbose"});
  if (!start.status && start.output.find("system_info: ") == std::string::npos) refuse_engine(start);
  return parse_traits(version.output, start.output);
}

bool lists_gpu(const std::filesystem::path& engine) {
  return !parse_gpus(run_engine({engine.string(), "--list-devices"}).output).empty();
}

}  // namespace warmline::workers::install
