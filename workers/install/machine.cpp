#include "workers/install/machine.hpp"

#include <algorithm>
#include <array>

#include <re2/re2.h>

#include "workers/launch/programs.hpp"

namespace warmline::workers::install {
namespace {

constexpr std::array<std::string_view, 5> backend_names{"cpu", "cuda", "metal", "hip", "vulkan"};

Backend best_backend(const Machine& machine, const Survey& survey) {
  if (machine.system == System::macos) return machine.processor == Processor::arm64 ? Backend::metal : Backend::cpu;
  if (RE2::PartialMatch(survey.nvidia_gpus, R"((?m)^GPU \d)")) return Backend::cuda;
  if (RE2::PartialMatch(survey.rocminfo, "Name: +gfx")) return Backend::hip;
  if (RE2::PartialMatch(survey.vulkaninfo, "DEVICE_TYPE_DISCRETE_GPU")) return Backend::vulkan;
  return Backend::cpu;
}

}  // namespace

std::string_view name_of(Backend backend) { return backend_names.at(static_cast<std::size_t>(backend)); }

std::optional<Backend> backend_named(std::string_view name) {
  const auto found = std::ranges::find(backend_names, name);
  if (found == backend_names.end()) return std::nullopt;
  return static_cast<Backend>(found - backend_names.begin());
}

Machine machine_from(const Survey& survey) {
  Machine machine;
  if (survey.system.starts_with("Linux")) machine.system = System::gnu_linux;
  if (survey.system.starts_with("Darwin")) machine.system = System::macos;
  if (survey.processor.starts_with("x86_64")) machine.processor = Processor::x64;
  if (RE2::PartialMatch(survey.processor, "^(aarch64|arm64)")) machine.processor = Processor::arm64;
  machine.backend = best_backend(machine, survey);
  machine.has_gpu =
      machine.backend != Backend::cpu || RE2::PartialMatch(survey.lspci, "(VGA|3D|Display|accelerators).*(NVIDIA|AMD)");
  // Drivers from 610 on say "CUDA UMD Version".
  if (Toolkit cuda;
      RE2::PartialMatch(survey.nvidia_banner, R"(CUDA (?:UMD )?Version *: (\d+)\.(\d+))", &cuda.major, &cuda.minor)) {
    machine.cuda = cuda;
  }
  return machine;
}

Machine inspect_machine(const std::function<bool()>& cancelled) {
  const auto answer_of = [&](const std::vector<std::string>& words) {
    const Finished finished = run_program(words, {.timeout = std::chrono::seconds(30), .cancelled = cancelled});
    return finished.status == 0 ? finished.output : "";
  };
  return machine_from({.system = answer_of({"uname", "-s"}),
                       .processor = answer_of({"uname", "-m"}),
                       .nvidia_gpus = answer_of({"nvidia-smi", "-L"}),
                       .nvidia_banner = answer_of({"nvidia-smi"}),
                       .rocminfo = answer_of({"rocminfo"}),
                       .vulkaninfo = answer_of({"vulkaninfo", "--summary"}),
                       .lspci = answer_of({"lspci"})});
}

}  // namespace warmline::workers::install
