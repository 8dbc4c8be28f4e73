#include "workers/install/install.hpp"

#include <stdexcept>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "workers/install/commands.hpp"
#include "workers/install/conda_forge.hpp"
#include "workers/install/inspect.hpp"
#include "workers/install/supplier.hpp"
#include "workers/launch/launch_spec.hpp"

namespace warmline::workers::install {
namespace {

namespace fs = std::filesystem;

// The engine in use is started only where the answer matters, since every scripts/run.sh comes through here.
std::optional<Current> inspect_current(const EngineCache& cache, const Request& request, const Machine& machine) {
  if (!find_program(cache.engine())) return std::nullopt;
  Current current;
  if (const auto stored = cache.in_use()) current.build = stored->build;
  if (request.upgrade || (current.build && !current.build->traits)) {
    try {
      const auto traits = start_once(cache.engine());
      if (current.build) current.build->traits = traits;
    } catch (const std::runtime_error& error) {
      current.starts = false;
      say(fmt::format("The installed engine is of no use here, and --upgrade replaces it: {}", error.what()));
    }
  }
  const bool may_use_gpu = machine.has_gpu || (current.build && current.build->backend != Backend::cpu);
  current.uses_gpu = !request.backend && may_use_gpu && lists_gpu(cache.engine());
  return current;
}

std::string label_of(const Attempt& attempt) {
  const std::string_view backend = name_of(attempt.backend);
  if (!attempt.origin) return fmt::format("the {} build in the cache", backend);
  if (attempt.origin == Origin::makers) return fmt::format("the makers' {} build", backend);
  return fmt::format("the {} build from {}", backend, name_of(*attempt.origin));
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

std::string way_out(const Request& request, const Plan& plan, const EngineCache& cache) {
  if (!request.source.empty() && plan.attempts.front().needs_gpu) {
    return "A build for the GPU needs its toolkit and driver; --backend cpu needs neither";
  }
  if (find_program(cache.engine())) return "The installed engine is unchanged";
  if (!request.source.empty()) return "Without --source, a ready-made build is installed";
  return "Compile one with --source DIR, or give warmline serve a llama-server of your own with --engine";
}

// Returns the engine that is now in use, or nothing if that is the same as before.
std::optional<Current> carry_out(const Plan& plan, const Request& request, const Machine& machine,
                                 const EngineCache& cache, const CacheWriter& writer) {
  Supplier supplier(cache, writer, machine, plan.version, request.source);
  std::vector<std::string> gpu_problems;
  for (const Attempt& attempt : plan.attempts) {
    std::optional<StoredBuild> stored;
    try {
      stored = supplier.obtain(attempt);
      if (!stored) continue;
      if (attempt.needs_gpu && !lists_gpu(stored->engine())) {
        throw std::runtime_error("it finds no device, so check the driver");
      }
    } catch (const std::runtime_error& error) {
      const std::string problem = fmt::format("{}: {}", label_of(attempt), error.what());
      say("Cannot use " + problem);
      if (attempt.backend != Backend::cpu) gpu_problems.push_back(problem);
      writer.discard_unfinished();
      continue;
    }
    stored->build.pinned = !plan.version.empty();
    writer.note_gpu_problem(fmt::to_string(fmt::join(gpu_problems, ";\n       ")));
    switch_to(*stored, cache, writer);
    const bool uses_gpu = attempt.needs_gpu || (!request.backend && machine.has_gpu && lists_gpu(stored->engine()));
    return Current{.build = stored->build, .uses_gpu = uses_gpu};
  }
  if (!plan.may_fail) {
    throw std::runtime_error(fmt::format("could not install llama.cpp{}{}. {}", plan.version.empty() ? "" : " ",
                                         plan.version, way_out(request, plan, cache)));
  }
  writer.note_gpu_problem(fmt::to_string(fmt::join(gpu_problems, ";\n       ")));
  return std::nullopt;
}

// A pin that the engine in use meets already must still hold when the back end changes later.
bool lacks_pin(const Request& request, const std::optional<Current>& current) {
  return !request.version.empty() && current && current->build && !current->build->pinned;
}

Current change_engine(const Request& request, const Machine& machine, const EngineCache& cache) {
  const CacheWriter writer(cache);
  // Another install may have done the work while this one waited.
  const auto current = inspect_current(cache, request, machine);
  const Plan plan = plan_install(request, machine, current);
  if (!plan.attempts.empty()) {
    if (auto installed = carry_out(plan, request, machine, cache, writer)) return *installed;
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

fs::path install_engine(const Request& request, const fs::path& cache_root) {
  const EngineCache cache(cache_root);
  const Machine machine = inspect_machine();
  // A cache that needs no change is only read, so it may belong to another user.
  std::optional<Current> current = request.upgrade ? std::nullopt : inspect_current(cache, request, machine);
  if (!plan_install(request, machine, current).attempts.empty() || lacks_pin(request, current)) {
    current = change_engine(request, machine, cache);
  }
  if (!request.backend && machine.has_gpu && !current->uses_gpu) warn_of_cpu_fallback(*current, machine, cache);
  if (current->build) {
    const auto today = std::chrono::floor<std::chrono::days>(std::chrono::system_clock::now());
    if (const auto line = advice(*current->build, today)) say(*line);
  }
  return cache.engine();
}

fs::path install_conda_tool(const fs::path& cache_root) {
  const EngineCache cache(cache_root);
  return conda_tool(cache, CacheWriter(cache), inspect_machine());
}

}  // namespace warmline::workers::install
