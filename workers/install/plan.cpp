#include "workers/install/plan.hpp"

#include <stdexcept>

#include <fmt/format.h>

namespace warmline::workers::install {
namespace {

void check_backend(Backend backend, const Machine& machine) {
  if (backend == Backend::metal && machine.backend != Backend::metal) {
    throw std::runtime_error("the metal build is for Apple silicon only");
  }
  if (backend != Backend::metal && backend != Backend::cpu && machine.system == System::macos) {
    throw std::runtime_error(fmt::format("there is no {} build for macOS", name_of(backend)));
  }
}

// Vulkan can drive a card whose own toolkit is missing, or too old for the build.
std::vector<Backend> gpu_backends(const Machine& machine) {
  std::vector<Backend> backends;
  if (machine.backend != Backend::cpu && machine.backend != Backend::vulkan) backends.push_back(machine.backend);
  if (machine.has_gpu && machine.system == System::gnu_linux) backends.push_back(Backend::vulkan);
  return backends;
}

bool asks_for_another(const InstallRequest& request, const std::optional<Build>& build) {
  if (request.upgrade) return true;
  if (request.backend && (!build || build->backend != request.backend)) return true;
  return !request.version.empty() && (!build || !build->is(request.version));
}

// conda-forge has no HIP build. Its Vulkan build is its CPU build, which would be installed twice if both were tried.
bool conda_forge_has(Backend backend, bool is_only_backend) {
  return backend != Backend::hip && (backend != Backend::vulkan || is_only_backend);
}

// conda-forge's build is the last resort, so it is no upgrade of a working one from elsewhere.
bool would_downgrade(const InstallRequest& request, Backend backend, const std::optional<Current>& current) {
  if (!request.upgrade || !request.version.empty() || !current || !current->starts) return false;
  return !current->build || (current->build->origin != Origin::conda_forge && current->build->backend == backend);
}

}  // namespace

Plan plan_install(const InstallRequest& request, const Machine& machine, const std::optional<Current>& current) {
  if (request.backend) check_backend(*request.backend, machine);
  if (!request.source.empty()) {
    const Backend backend = request.backend.value_or(machine.backend);
    return {.attempts = {{Origin::source, backend, !request.backend && backend != Backend::cpu}}};
  }

  const std::optional<Build> build = current ? current->build : std::nullopt;
  const bool uses_gpu = current && current->uses_gpu;
  Plan plan{.version = request.version, .may_fail = current && !asks_for_another(request, build)};
  if (plan.may_fail && (!request.retry || request.backend || uses_gpu)) return plan;
  if (plan.version.empty() && !request.upgrade && build && build->pinned) plan.version = build->tag;

  const auto add = [&](Backend backend, bool needs_gpu, bool is_only_backend) {
    if (!request.upgrade) plan.attempts.push_back({std::nullopt, backend, needs_gpu});
    plan.attempts.push_back({Origin::makers, backend, needs_gpu});
    if (conda_forge_has(backend, is_only_backend) && !would_downgrade(request, backend, current)) {
      plan.attempts.push_back({Origin::conda_forge, backend, needs_gpu});
    }
  };
  if (request.backend) {
    add(*request.backend, false, true);
  } else if (build && build->backend != Backend::cpu && !request.retry) {
    add(build->backend, uses_gpu, true);
  } else {
    for (const Backend backend : gpu_backends(machine)) add(backend, true, false);
    if (!plan.may_fail) add(Backend::cpu, uses_gpu, false);
  }
  return plan;
}

}  // namespace warmline::workers::install
