#include "workers/install/install.hpp"

#include <stdexcept>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "workers/install/supplier.hpp"
#include "workers/launch/launch_spec.hpp"

namespace warmline::workers::install {
namespace {

namespace fs = std::filesystem;

// Empty if the engine is for another host.
std::optional<Trial> try_current(Current& current, const fs::path& engine, bool may_lack_driver) {
  if (current.build && (!current.build->traits || may_lack_driver)) {
    try {
      current.build->traits = start_once(engine, may_lack_driver);
    } catch (const std::runtime_error& error) {
      return Trial{Verdict::broken, error.what()};
    }
    if (!current.build->traits) return std::nullopt;
  }
  const std::vector<Gpu> gpus = list_gpus(engine);
  current.uses_gpu = !gpus.empty();
  return try_engine(engine, gpus);
}

// The engine in use has a trial each time, since a driver, a library or the card may have changed.
std::optional<Current> inspect_current(const EngineCache& cache, const InstallRequest& request,
                                       const Machine& machine) {
  if (!find_program(cache.engine())) return std::nullopt;
  Current current;
  if (const auto stored = cache.in_use()) current.build = stored->build;
  const auto trial = try_current(current, cache.engine(), is_for_another_host(request, machine));
  if (!trial || trial->passed()) return current;
  if (trial->verdict == Verdict::undecided) {
    say("The installed engine was not tried: " + trial->finding);
    return current;
  }
  current.passes_probes = false;
  current.generates = trial->verdict == Verdict::fails_probes;
  current.uses_gpu = current.uses_gpu && current.generates;
  const bool stays = !request.upgrade && (current.generates || !current.build);
  say(fmt::format("The installed engine {}{}: {}",
                  current.generates ? "keeps conversations cached less well than it should" : "is of no use here",
                  stays ? ", and --upgrade replaces it" : "", trial->finding));
  return current;
}

void switch_to(const StoredBuild& stored, const EngineCache& cache, const CacheWriter& writer) {
  const auto previous = cache.in_use();
  writer.use(stored);
  if (previous && previous->folder == stored.folder) {
    say("The engine is still " + describe(stored.build));
    return;
  }
  say(fmt::format("Installed {}, in {}", describe(stored.build), stored.folder.string()));
  if (previous) {
    say(fmt::format("Restart warmline to use it. Earlier snapshots fit only the previous engine, which stays in {}",
                    previous->folder.string()));
  }
}

std::string way_out(const InstallRequest& request, const Plan& plan, const std::optional<Current>& current) {
  if (!request.source.empty() && plan.attempts.front().needs_gpu) {
    return "A build for the GPU needs its toolkit and driver; --backend cpu needs neither";
  }
  if (current && current->generates) return "The installed engine is unchanged";
  if (!request.source.empty()) return "Without --source, a ready-made build is installed";
  if (!plan.version.empty() && request.version.empty()) return "That version is pinned, and --upgrade lifts the pin";
  if (request.backend && plan.attempts.front().needs_gpu) return "With --backend auto, other back ends are tried too";
  return "Compile one with --source DIR, or give warmline serve a llama-server of your own with --engine";
}

// Returns the engine that is now in use, or nothing if that is the same as before.
std::optional<Current> carry_out(const Plan& plan, const InstallRequest& request, const Machine& machine,
                                 const std::optional<Current>& current, const EngineCache& cache,
                                 const CacheWriter& writer) {
  Supplier supplier(cache, writer, machine, request, plan);
  std::optional<Tried> accepted;
  for (const Attempt& attempt : plan.attempts) {
    accepted = supplier.obtain(attempt);
    if (accepted) break;
  }
  if (!accepted && !plan.may_fail) {
    throw std::runtime_error(fmt::format("could not install llama.cpp{}{}. {}", plan.version.empty() ? "" : " ",
                                         plan.version, way_out(request, plan, current)));
  }
  writer.note_gpu_problem(fmt::to_string(fmt::join(supplier.gpu_problems(), ";\n       ")));
  if (!accepted) return std::nullopt;
  accepted->stored.build.pinned = !plan.version.empty();
  switch_to(accepted->stored, cache, writer);
  return Current{.build = accepted->stored.build, .uses_gpu = accepted->uses_gpu};
}

// A pin that the engine in use meets already must still hold when the back end changes later.
bool lacks_pin(const InstallRequest& request, const std::optional<Current>& current) {
  return !request.version.empty() && current && current->build && !current->build->pinned;
}

// Names the program behind the link, or nothing.
fs::path real_engine(const EngineCache& cache) {
  std::error_code none;
  return fs::canonical(cache.engine(), none);
}

// `current` was found of the engine at `inspected`.
Current change_engine(const InstallRequest& request, const Machine& machine, const EngineCache& cache,
                      std::optional<Current> current, const fs::path& inspected) {
  const CacheWriter writer(cache);
  // Another install may have done the work while this one waited.
  if (real_engine(cache) != inspected) current = inspect_current(cache, request, machine);
  const Plan plan = plan_install(request, machine, current);
  if (!plan.attempts.empty()) {
    if (auto installed = carry_out(plan, request, machine, current, cache, writer)) return *installed;
  }
  if (auto stored = cache.in_use(); stored && lacks_pin(request, current)) {
    stored->build.pinned = true;
    writer.keep(*stored);
  }
  return current.value();
}

void warn_of_cpu_fallback(const Current& current, const Machine& machine, const EngineCache& cache) {
  std::string cause = cache.gpu_problem();
  if (machine.backend == Backend::cpu) {
    cause =
        "neither nvidia-smi, rocminfo nor vulkaninfo reports the card" + (cause.empty() ? "" : ";\n       " + cause);
  } else if (cause.empty()) {
    const bool is_cpu_build = current.build && current.build->backend == Backend::cpu;
    cause = is_cpu_build ? "the installed engine is the cpu build" : "the engine finds no device, so check the driver";
  }
  fmt::print(stderr,
             "{0:*<80}\n"
             "WARNING: THIS MACHINE HAS A GPU, BUT THE ENGINE WILL RUN ON THE CPU, far slower.\n"
             "Cause: {1}.\n"
             "Try again with: warmline engine install --retry\n"
             "Or pass a llama-server of your own: --engine FILE, or engine.binary in the config.\n"
             "{0:*<80}\n",
             "", cause);
}

}  // namespace

fs::path install_engine(const InstallRequest& request, const fs::path& cache_root) {
  const EngineCache cache(cache_root);
  const Machine machine = inspect_machine();
  // A cache that needs no change is only read, so it may belong to another user.
  const fs::path inspected = real_engine(cache);
  std::optional<Current> current = inspect_current(cache, request, machine);
  if (!plan_install(request, machine, current).attempts.empty() || lacks_pin(request, current)) {
    current = change_engine(request, machine, cache, current, inspected);
  }
  if (!request.backend && machine.has_gpu && !current->uses_gpu) warn_of_cpu_fallback(*current, machine, cache);
  if (current->build) {
    const auto today = std::chrono::floor<std::chrono::days>(std::chrono::system_clock::now());
    if (const auto line = advice(*current->build, today)) say(*line);
  }
  return cache.engine();
}

std::string check_engine(const fs::path& engine) {
  const std::vector<Gpu> gpus = list_gpus(engine);
  const Trial trial = try_engine(engine, gpus);
  std::string report = fmt::format("{}: {}", engine.string(), trial.finding);
  if (!trial.passed()) throw std::runtime_error(report);
  if (gpus.empty() && inspect_machine().has_gpu) report += ". It finds no device, although this machine has a GPU";
  return report;
}

fs::path install_conda_tool(const fs::path& cache_root) {
  return conda_tool(inspect_machine(), CacheWriter(EngineCache(cache_root)));
}

}  // namespace warmline::workers::install
