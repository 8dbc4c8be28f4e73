#include "workers/install/plan.hpp"

#include <stdexcept>

#include <fmt/format.h>
#include <re2/re2.h>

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

// A back end may be named for another host. If this one has its GPU, though, the build must find that.
bool must_find_gpu(Backend named, const Machine& machine, const std::optional<Current>& current) {
  if (named == Backend::cpu) return false;
  return named == machine.backend ||
         (current && current->uses_gpu && current->build && current->build->backend == named);
}

bool asks_for_another(const InstallRequest& request, const Machine& machine, const Current& current) {
  const std::optional<Build>& build = current.build;
  if (request.upgrade) return true;
  if (request.backend && (!build || build->backend != request.backend)) return true;
  if (request.backend && must_find_gpu(*request.backend, machine, current) && !current.uses_gpu) return true;
  return !request.version.empty() && (!build || !build->is(request.version));
}

// conda-forge has no HIP build. Its Vulkan build is its CPU build, which would be installed twice if both were tried.
bool conda_forge_has(Backend backend, bool is_only_backend) {
  return backend != Backend::hip && (backend != Backend::vulkan || is_only_backend);
}

bool is_sound(const std::optional<Current>& current) { return current && current->generates && current->passes_probes; }

// conda-forge's build is the last resort, so it is no upgrade of a working one from elsewhere.
bool would_downgrade(const InstallRequest& request, Backend backend, const std::optional<Current>& current) {
  if (!request.upgrade || !request.version.empty() || !is_sound(current)) return false;
  return !current->build || (current->build->origin != Origin::conda_forge && current->build->backend == backend);
}

std::optional<unsigned> build_number(const std::string& tag) {
  unsigned number = 0;
  return RE2::FullMatch(tag, R"(b(\d{1,9}))", &number) ? std::optional(number) : std::nullopt;
}

// An upgrade must not end at a build that is older than a sound one in use, or that may be.
std::optional<unsigned> how_far_back(const InstallRequest& request, const std::optional<Current>& current) {
  if (!request.upgrade || !is_sound(current)) return 0;
  return current->build ? build_number(current->build->tag) : std::nullopt;
}

}  // namespace

bool Plan::may_go_back_to(const std::string& tag) const { return goes_back_to && build_number(tag) > goes_back_to; }

bool is_for_another_host(const InstallRequest& request, const Machine& machine) {
  return request.backend == Backend::cuda && machine.backend != Backend::cuda;
}

Plan plan_install(const InstallRequest& request, const Machine& machine, const std::optional<Current>& current) {
  if (request.backend) check_backend(*request.backend, machine);
  if (!request.source.empty()) {
    const Backend backend = request.backend.value_or(machine.backend);
    return {.attempts = {{Origin::source, backend, must_find_gpu(backend, machine, current)}}};
  }

  const std::optional<Build> build = current ? current->build : std::nullopt;
  const bool uses_gpu = current && current->uses_gpu;
  // An engine that was put there by hand is replaced only on request.
  const bool is_broken = build && !current->generates;
  Plan plan{.version = request.version,
            .may_fail = current && !is_broken && !asks_for_another(request, machine, *current)};
  if (plan.may_fail && (!request.retry || request.backend || uses_gpu)) return plan;
  if (plan.version.empty() && !request.upgrade && build && build->pinned) plan.version = build->tag;
  if (plan.version.empty()) plan.goes_back_to = how_far_back(request, current);

  const auto add = [&](Backend backend, bool needs_gpu, bool is_only_backend) {
    if (!request.upgrade) plan.attempts.push_back({std::nullopt, backend, needs_gpu});
    plan.attempts.push_back({Origin::makers, backend, needs_gpu});
    if (conda_forge_has(backend, is_only_backend) && !would_downgrade(request, backend, current)) {
      plan.attempts.push_back({Origin::conda_forge, backend, needs_gpu});
    }
  };
  if (request.backend) {
    add(*request.backend, must_find_gpu(*request.backend, machine, current), true);
  } else if (build && build->backend != Backend::cpu && !request.retry && !is_broken) {
    add(build->backend, must_find_gpu(build->backend, machine, current), true);
  } else {
    for (const Backend backend : gpu_backends(machine)) add(backend, true, false);
    if (!plan.may_fail) add(Backend::cpu, uses_gpu, false);
  }
  return plan;
}

}  // namespace warmline::workers::install
