#include "workers/install/install.hpp"

#include <stdexcept>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "workers/install/origins.hpp"
#include "workers/launch/devices.hpp"
#include "workers/launch/engine_rules.hpp"
#include "workers/launch/launch_spec.hpp"
#include "workers/launch/programs.hpp"

namespace warmline::workers::install {
namespace {

namespace fs = std::filesystem;

// Starts the engine without a model, and throws the cause if that fails. With `may_lack_driver`, an engine that lacks
// only NVIDIA's driver gives nothing instead, as while an image is built.
std::optional<Traits> start_once(const fs::path& engine, bool may_lack_driver = false) {
  // The user's settings could make this start fetch a model, or open a tunnel.
  const RunOptions options{without_engine_settings(current_environment()), engine_start_timeout};
  const auto refusal = [](const Finished& finished) {
    return std::runtime_error("it does not start: llama-server " + finished.complaint());
  };
  const Finished version = run_program({engine.string(), "--version"}, options);
  if (version.status != 0) {
    if (may_lack_driver && version.output.find("libcuda.so.1: cannot open") != std::string::npos) return std::nullopt;
    throw refusal(version);
  }
  // The engine loads its back ends and names their features, and then exits, since this is no model.
  const Finished start = run_program(
      {engine.string(), "--model", "/dev/null", "--host", "127.0.0.1", "--port", "0", "--verbose"}, options);
  if (!start.status && start.output.find("system_info: ") == std::string::npos) throw refusal(start);
  return parse_traits(version.output, start.output);
}

bool lists_gpu(const fs::path& engine) { return !list_gpus(engine).empty(); }

// Gets the builds of one plan's attempts. A build that the cache has already is never stored twice, since its snapshots
// fit only the copy that saved them.
class Supplier {
 public:
  Supplier(const EngineCache& cache, const CacheWriter& writer, const Machine& machine, std::string version)
      : cache_(cache), writer_(writer), machine_(machine), version_(std::move(version)) {}

  // A build that is in the cache and has started, but is not in use yet. Empty if the attempt was for a cached build,
  // and there is none. Throws std::runtime_error with the cause of any other failure.
  std::optional<StoredBuild> obtain(const Attempt& attempt, const std::string& source) {
    if (!attempt.origin) return from_cache(attempt.backend);
    if (attempt.origin == Origin::makers) return from_makers(attempt.backend);
    if (attempt.origin == Origin::conda_forge) return from_conda_forge(attempt.backend);
    return admit(install_from_source(source, attempt.backend, machine_, writer_));
  }

 private:
  const MakersRelease& release() {
    if (!release_ && release_error_.empty()) {
      try {
        release_ = resolve_release(version_, writer_.work());
      } catch (const std::runtime_error& error) {
        release_error_ = error.what();
      }
    }
    if (!release_) throw std::runtime_error(release_error_);
    return *release_;
  }

  StoredBuild from_makers(Backend backend) {
    const auto archives = choose_archives(release().archives, backend, machine_);
    const Build build = makers_build(release(), backend, archives);
    if (auto copy = copy_in_cache(build)) return *copy;
    const StoredBuild fresh{writer_.new_folder(build), build};
    unpack_archives(archives, fresh.folder, writer_.work());
    return admit(fresh);
  }

  StoredBuild from_conda_forge(Backend backend) {
    const bool is_numbered = version_.starts_with('v');
    const std::string tag = is_numbered && release_ ? release_->archives.tag : version_;
    if (tag.starts_with('v')) {
      throw std::runtime_error(fmt::format("it has only build numbers, and that of {} is not known", version_));
    }
    StoredBuild fresh = install_from_conda_forge(tag, backend, machine_, writer_);
    if (is_numbered) fresh.build.release = version_;
    return admit(fresh);
  }

  std::optional<StoredBuild> from_cache(Backend backend) const {
    for (const StoredBuild& stored : cache_.builds()) {
      if (stored.build.backend != backend || (!version_.empty() && !stored.build.is(version_))) continue;
      if (auto working = if_it_starts(stored)) return working;
    }
    return std::nullopt;
  }

  std::optional<StoredBuild> copy_in_cache(const Build& build) const {
    if (build.identity.empty()) return std::nullopt;
    for (const StoredBuild& stored : cache_.builds()) {
      const std::string& recorded = stored.build.identity;
      if ((recorded.empty() ? conda_package_in(stored.folder) : recorded) != build.identity) continue;
      if (auto working = if_it_starts({stored.folder, build})) return working;
    }
    return std::nullopt;
  }

  StoredBuild admit(const StoredBuild& fresh) const {
    if (auto copy = copy_in_cache(fresh.build)) return *copy;
    StoredBuild stored = started(fresh);
    writer_.keep(stored);  // even if it then finds no device: it can be gigabytes, and a driver may come
    return stored;
  }

  StoredBuild started(StoredBuild stored) const {
    const bool is_for_another_host = stored.build.backend == Backend::cuda && machine_.backend != Backend::cuda;
    stored.build.traits = start_once(stored.engine(), is_for_another_host);
    if (!stored.build.traits) say("This build could not be started here, because there is no NVIDIA driver");
    return stored;
  }

  std::optional<StoredBuild> if_it_starts(const StoredBuild& stored) const {
    try {
      return started(stored);
    } catch (const std::runtime_error& error) {
      say(fmt::format("Passing over {}: {}", stored.folder.string(), error.what()));
      return std::nullopt;
    }
  }

  const EngineCache& cache_;
  const CacheWriter& writer_;
  const Machine& machine_;
  std::string version_;
  std::optional<MakersRelease> release_;
  std::string release_error_;  // GitHub is asked once, however many back ends are tried
};

// The engine in use is started only where the answer matters, since every scripts/run.sh comes through here.
std::optional<Current> inspect_current(const EngineCache& cache, const InstallRequest& request,
                                       const Machine& machine) {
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

std::string way_out(const InstallRequest& request, const Plan& plan, const EngineCache& cache) {
  if (!request.source.empty() && plan.attempts.front().needs_gpu) {
    return "A build for the GPU needs its toolkit and driver; --backend cpu needs neither";
  }
  if (find_program(cache.engine())) return "The installed engine is unchanged";
  if (!request.source.empty()) return "Without --source, a ready-made build is installed";
  return "Compile one with --source DIR, or give warmline serve a llama-server of your own with --engine";
}

// Returns the engine that is now in use, or nothing if that is the same as before.
std::optional<Current> carry_out(const Plan& plan, const InstallRequest& request, const Machine& machine,
                                 const EngineCache& cache, const CacheWriter& writer) {
  Supplier supplier(cache, writer, machine, plan.version);
  std::vector<std::string> gpu_problems;
  for (const Attempt& attempt : plan.attempts) {
    std::optional<StoredBuild> stored;
    try {
      stored = supplier.obtain(attempt, request.source);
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
bool lacks_pin(const InstallRequest& request, const std::optional<Current>& current) {
  return !request.version.empty() && current && current->build && !current->build->pinned;
}

Current change_engine(const InstallRequest& request, const Machine& machine, const EngineCache& cache) {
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

fs::path install_engine(const InstallRequest& request, const fs::path& cache_root) {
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
  return conda_tool(inspect_machine(), CacheWriter(EngineCache(cache_root)));
}

}  // namespace warmline::workers::install
